"""Whether a table that exists can hold the scores as they are."""

import re

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.spark.columns import find
from lsplm_spark.engines.spark.targets.iceberg import require_files_by_day
from lsplm_spark.errors import InputError

_PLAIN_FILES = {"parquet", "orc", "csv", "json", "avro", "hive"}
_ROUNDING = 1e-6  # that a fraction may suffer, as in a column of floats
_FRACTIONS = T.FloatType, T.DoubleType, T.DecimalType


def describe_table(spark: SparkSession, name: str) -> dict[str, str]:
    return {row[0]: row[1] for row in spark.sql(f"describe formatted {name}").collect()}


def provider_of(spark: SparkSession, name: str) -> str:
    return describe_table(spark, name).get("Provider", "").lower()


def is_plain_files(spark: SparkSession, name: str) -> bool:
    """Such a table is whatever files it has, with no log of commits."""
    return provider_of(spark, name) in _PLAIN_FILES


def require_layout(spark: SparkSession, name: str, day: DayRange | None) -> None:
    if describe_table(spark, name).get("Type") == "VIEW":
        raise InputError(f"{name} is a view, which cannot be written to. Name a table.")
    if is_plain_files(spark, name):
        partitions = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    else:  # it can replace a day however it is partitioned
        is_partitioned = any(key.startswith("# Partition") for key in describe_table(spark, name))
        partitions = [day.column] if day else ["some columns"] * is_partitioned
    if [column.lower() for column in partitions] != ([day.column.lower()] if day else []):
        raise InputError(
            f"The table {name} is partitioned by {', '.join(partitions) or 'nothing'}. Pass --date for a table "
            "partitioned by the date column alone, and leave it out for one with no partitions."
        )
    if day and provider_of(spark, name) == "iceberg":
        require_files_by_day(spark, name, day)


def require_fit(scores: DataFrame, name: str, day: DayRange | None) -> None:
    """The table has the same columns, in types that change no value. The day is spelt to suit its column."""
    if not scores.sparkSession.catalog.tableExists(name):
        return
    schema = scores.sparkSession.table(name).schema
    if sorted(map(str.lower, scores.columns)) != sorted(map(str.lower, schema.names)):
        raise InputError(
            f"The table {name} has the columns {', '.join(schema.names)}, and the scores have "
            f"{', '.join(scores.columns)}. Make them agree, with --keep."
        )
    for field in schema:
        if not (day and field.name.lower() == day.column.lower()):
            _require_type(scores.select(find(scores, field.name).alias("value")), field, name)


def _require_type(values: DataFrame, field: T.StructField, table: str) -> None:
    own = values.schema[0].dataType
    if field.dataType.simpleString() in (own.simpleString(), _with_floats_inside(own)):
        return
    place = f'The column "{field.name}" of {table} is a {field.dataType.simpleString()}'
    remedy = f"Make it a {own.simpleString()}, or write to another table."
    stored = f"try_cast(value as {field.dataType.simpleString()})"
    try:
        trip = values.select("value", F.expr(f"try_cast({stored} as {own.simpleString()})").alias("back"))
        changed = trip.where(~_has_survived(own)).select(F.col("value").cast("string")).first()
    except AnalysisException:
        raise InputError(f"{place}, which cannot hold a {own.simpleString()}. {remedy}") from None
    if changed:
        raise InputError(f"{place}, which would change values such as {changed[0][:50]}. {remedy}")


def _with_floats_inside(kind: T.DataType) -> str:
    """As a table may hold the effects of an explanation."""
    return re.sub(r"(?<=[<:,])double\b(?!:)", "float", kind.simpleString())


def _has_survived(kind: T.DataType) -> Column:
    value, back = F.col("value"), F.col("back")
    if not isinstance(kind, T.AtomicType):  # maps cannot be compared
        return value.cast("string").eqNullSafe(back.cast("string"))
    if not isinstance(kind, _FRACTIONS):
        return value.eqNullSafe(back)
    is_rounded = (value % 1 != 0) & (F.abs(back - value) <= _ROUNDING * F.greatest(F.abs(value), F.lit(1)))
    return value.eqNullSafe(back) | F.coalesce(is_rounded, F.lit(False))
