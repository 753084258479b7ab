"""Evaluate: models and labelled rows go in, and their metrics come out."""
