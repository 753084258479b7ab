"""Evaluate: a model and validation rows go into `assess.assess`, and its metrics come out."""
