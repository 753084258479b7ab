"""Summaries of columns. Those of batches add up to that of the table."""
