"""Writing scores so that a failure leaves the earlier ones, and one day never touches another."""

from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.tables.days import DayRange
from lsplm_spark.spark.tables.path_target import write_path
from lsplm_spark.spark.tables.sources import table_name
from lsplm_spark.spark.tables.table_target import write_table


def write_target(scores: DataFrame, address: str, day: DayRange | None, version: str) -> None:
    """Replace the target, or with `day` that one partition of it, and note the model's `version` there."""
    if name := table_name(address):
        write_table(scores, name, day, version)
    else:
        write_path(scores, locate(scores.sparkSession, address), day, version)


def refuse_overlap(spark: SparkSession, target: str, source: str) -> None:
    """Scores must not replace their own input."""
    written, read = (
        name.lower().removeprefix("default.") if (name := table_name(address)) else str(locate(spark, address))
        for address in (target, source)
    )
    if f"{read}/".startswith(f"{written}/") or written.startswith(f"{read}/"):
        raise InputError(f"The output {target} overlaps the input {source}. Write the scores somewhere else.")
