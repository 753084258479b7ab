"""Training on one machine. Pickled classifiers may record this module's path, so it keeps the name."""

from lsplm_spark.local.classifier import LocalClassifier

__all__ = ["LocalClassifier"]
