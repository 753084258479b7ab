"""Score: a model and rows go in, and a table of scores or of recommendations comes out."""
