"""Write: a table goes into `staging.staged`, and replaces the earlier scores if it passes its check."""
