"""Prepare: labelled rows go into `training_set.prepare`, and kept blocks of numbered features come out."""
