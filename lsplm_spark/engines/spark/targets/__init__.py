"""Scores in a table of the catalog."""
