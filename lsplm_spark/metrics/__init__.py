"""Summaries of scored rows, which can be merged, and what follows from them."""
