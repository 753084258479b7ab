"""Optimise: blocks and settings go into `training.optimise`, and a trained model comes out."""
