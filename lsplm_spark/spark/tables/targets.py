"""Writing scores so that a failure leaves the earlier ones, and one day never touches another."""

import re
from datetime import date
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.tables.days import DayRange
from lsplm_spark.spark.tables.path_target import write_path
from lsplm_spark.spark.tables.settings import Reading
from lsplm_spark.spark.tables.sources import format_named, open_source, query_of, table_name
from lsplm_spark.spark.tables.table_target import write_table
from lsplm_spark.spark.tables.text_files import TEXT_FORMATS


def write_target(scores: DataFrame, address: str, day: DayRange | None, version: str) -> None:
    """Replace the target, or with `day` that one partition of it, and note the model's `version` there."""
    if name := table_name(address):
        write_table(scores, name, day, version)
    else:
        write_path(scores, locate(scores.sparkSession, address), day, version)


def written_apart(address: str, window: DayRange | None) -> list[DayRange | None]:
    """Each day has a partition, except in a CSV or JSON file."""
    if window is None or (not table_name(address) and format_named(address.rpartition("/")[2]) in TEXT_FORMATS):
        return [window]
    return [DayRange(window.column, date.fromisoformat(day)) for day in window.days()]


def refuse_overlap(spark: SparkSession, target: str, source: str) -> None:
    """Scores must not replace their own input."""
    if query_of(target) is not None:
        raise InputError("A query cannot be written to. Name a path, or table:db.name.")
    if query_of(source) is not None:
        if _is_read(open_source(spark, source, Reading(), None).frame, target):
            raise InputError(f"The query reads {target}, which is the output. Write the scores somewhere else.")
    elif overlap(spark, target, source):
        raise InputError(f"The output {target} overlaps the input {source}. Write the scores somewhere else.")


def overlap(spark: SparkSession, first: str, second: str) -> bool:
    """Whether two sources are the same, or one lies in the other. Queries are compared as text."""

    def resolved(address: str) -> str:
        if name := table_name(address):
            return name.lower().removeprefix("default.")
        return query_of(address) or str(locate(spark, address))

    one, other = f"{resolved(first)}/", f"{resolved(second)}/"
    return one.startswith(other) or other.startswith(one)


def _is_read(query: DataFrame, target: str) -> bool:
    if name := table_name(target):
        plan = query._jdf.queryExecution().analyzed().toString()
        return bool(re.search(rf"(?im)SubqueryAlias (\w+\.)+{re.escape(name)}$", plan))
    folder, *files = (str(locate(query.sparkSession, unquote(path))) for path in (target, *query.inputFiles()))
    return any(f"{file}/".startswith(f"{folder}/") for file in files)
