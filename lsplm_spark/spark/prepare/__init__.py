"""Prepare: labelled rows go into `training_set.prepare`, and cached blocks of numbered features come out."""
