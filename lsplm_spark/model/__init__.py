"""The saved model, what it remembers of its training, and the store of versions. No Spark."""
