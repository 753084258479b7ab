"""What the commands do: one file for each, with what they share in the folders below."""
