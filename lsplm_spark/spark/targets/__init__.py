"""Targets: `writing.py` checks a path or a table, and replaces the scores in it."""
