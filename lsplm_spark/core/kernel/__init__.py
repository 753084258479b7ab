"""Blocks of rows, and the compiled passes over them."""
