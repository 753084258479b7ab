"""Read: an address and `[data]` go into `split.read_window`, and labelled rows in three parts come out."""
