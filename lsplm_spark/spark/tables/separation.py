"""A validation set must not be among the training rows, or even random labels get good figures."""

from lsplm_spark.errors import InputError
from lsplm_spark.features.fields import spelt
from lsplm_spark.spark.tables.days import in_window
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import Source, describe_table, query_of, table_name


def require_apart(training: Source, validation: Source, data: Data) -> None:
    """By their files. A query or a view may take other rows from the same files, so only its text is compared."""
    assert data.validation is not None
    if data.train != data.validation:
        if not (_is_whole_files(training, data.train) and _is_whole_files(validation, data.validation)):
            return
        window = training.window
        trained_on = training.frame.where(in_window(training.frame, window)) if window else training.frame
        if not set(trained_on.inputFiles()) & set(validation.frame.inputFiles()):
            return
        is_dated = window is not None and spelt(window.column, validation.frame.columns)
        if window and is_dated and validation.frame.where(in_window(validation.frame, window)).isEmpty():
            return
    raise InputError(
        f"The validation set {data.validation} is a part of the training data {data.train}, so its figures would be "
        "too good. Move it elsewhere, or remove data.validation to have rows held out."
    )


def _is_whole_files(source: Source, address: str) -> bool:
    if name := table_name(address):
        return "Location" in describe_table(source.frame.sparkSession, name)
    return query_of(address) is None
