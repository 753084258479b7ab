"""Publish: a trained model goes into `publication.publish`, and a stored and perhaps live version comes out."""
