"""The trained model, its files, and the record of its training."""
