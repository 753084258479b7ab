"""Raw rows and a saved model go in, and click probabilities come out, with no Spark or Java."""
