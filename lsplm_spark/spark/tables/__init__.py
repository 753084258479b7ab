"""Read: a source goes into `split.read_window`, and labelled rows come out, split for training and validation."""
