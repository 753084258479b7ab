"""Iceberg replaces whole files, so it refuses to replace a day that may share one with other days."""

from functools import reduce
from operator import or_

from pyspark.sql import SparkSession
from pyspark.sql import functions as F

from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.spark.columns import named, type_of
from lsplm_spark.engines.spark.targets.days import first_values_of, is_of_day
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names


def require_files_by_day(spark: SparkSession, name: str, day: DayRange) -> None:
    """By each file's lowest and highest value, as Iceberg itself will judge."""
    table = spark.table(name)
    column = match_names([day.column], table.columns)[day.column]
    kind = type_of(table, column)
    files = spark.table(metadata_table(spark, name, "data_files")).select(
        named("readable_metrics")[column].alias("days")
    )
    low, high = F.col("days.lower_bound"), F.col("days.upper_bound")
    begins, ends = is_of_day(low, kind, day), is_of_day(high, kind, day)
    spans = reduce(or_, ((low < first) & (high > first) for first in first_values_of(kind, day)))
    has_others = (begins != ends) | spans | (begins & (F.col("days.null_value_count") > 0))
    if not files.where(has_others).isEmpty():
        raise InputError(
            f"The table {name} has files that mix {column} = {day.last} with other days, so Iceberg cannot replace "
            f"that day. Partition it by {column} and run rewrite_data_files, or choose another table."
        )


def metadata_table(spark: SparkSession, name: str, kind: str) -> str:
    return f"{name}.{kind}" if "." in name else f"{spark.catalog.currentDatabase()}.{name}.{kind}"
