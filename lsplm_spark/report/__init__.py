"""The report of a training run: its content, as HTML and as text."""
