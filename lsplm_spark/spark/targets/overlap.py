"""Scores must not replace their own input, under whichever name."""

import re
from urllib.parse import unquote

from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.tables.sources import describe_table, query_of, table_name

_REMEDY = "Write the scores somewhere else."


def refuse_overlap(spark: SparkSession, target: str, source: str) -> None:
    """By the names alone, which is quick."""
    if overlap(spark, target, source):
        raise InputError(f"The output {target} overlaps the input {source}. {_REMEDY}")


def refuse_reading(rows: DataFrame, target: str) -> None:
    """By what is read. A query, a view or a pattern of files does not show that in its name."""
    if _reads_table(rows, target) or _reads_files(rows, target):
        raise InputError(f"The input reads {target}, which is the output. {_REMEDY}")


def overlap(spark: SparkSession, first: str, second: str) -> bool:
    """Whether two sources are the same, or one lies in the other. Queries are compared as text."""
    pairs = ((one, other) for one in _places(spark, first) for other in _places(spark, second))
    return any(_is_within(one, other) or _is_within(other, one) for one, other in pairs)


def _places(spark: SparkSession, address: str) -> list[str]:
    """A table goes by its name, and by its folder."""
    if (query := query_of(address)) is not None:
        return [query]
    if not (name := table_name(address)):
        return [str(locate(spark, address).real)]
    folder = describe_table(spark, name).get("Location") if spark.catalog.tableExists(name) else None
    short_name = name.lower().removeprefix("spark_catalog.").removeprefix("default.")
    return [short_name, str(locate(spark, folder).real)] if folder else [short_name]


def _is_within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def _reads_table(rows: DataFrame, target: str) -> bool:
    if not (name := table_name(target)):
        return False
    plan = rows._jdf.queryExecution().analyzed().toString()
    return bool(re.search(rf"(?im)SubqueryAlias (\w+\.)+{re.escape(name)}$", plan))


def _reads_files(rows: DataFrame, target: str) -> bool:
    spark = rows.sparkSession
    files = [unquote(uri).rpartition("/") for uri in rows.inputFiles()]
    real = {folder: locate(spark, f"{folder}/").real for folder in {folder for folder, _, _ in files}}
    folders = {folder: str(location) for folder, location in real.items()}
    places = _places(spark, target)
    return any(_is_within(f"{folders[folder]}/{name}", place) for folder, _, name in files for place in places)
