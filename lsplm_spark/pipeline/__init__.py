"""The stages of a run, written once on Arrow batches. They run on either engine, and know neither."""
