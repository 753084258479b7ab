"""Parquet types that data frame libraries write and Spark lacks: nanoseconds, times of day and UUIDs."""

import json
import logging
from collections import defaultdict
from typing import Any
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.engines.spark.columns import named
from lsplm_spark.engines.spark.failures import is_from_spark
from lsplm_spark.engines.spark.hadoop import parquet_schema
from lsplm_spark.engines.spark.storage import nanosecond_columns

log = logging.getLogger(__name__)

_REFUSALS = "UNSUPPORTED_TIME_TYPE", "PARQUET_TYPE_ILLEGAL", "Illegal Parquet type"
_PER_SECOND = {"MILLIS": 10**3, "MICROS": 10**6, "NANOS": 10**9}


def is_about_a_type(error: Exception) -> bool:
    return any(refusal in str(error) for refusal in _REFUSALS)


def with_timestamps(frame: DataFrame) -> DataFrame:
    """Spark reads nanoseconds, which pandas writes by default, as plain integers."""
    longs = {name for name, kind in frame.dtypes if kind == "bigint"}
    if not (longs and (files := frame.inputFiles())):
        return frame
    nanos = nanosecond_columns(frame.sparkSession, max(files))
    micros = {name: (named(name).cast("decimal(19,0)") / 1000).cast("long") for name in nanos if name in longs}
    return frame.withColumns({name: F.timestamp_micros(value) for name, value in micros.items()}) if micros else frame


def read_field_by_field(spark: SparkSession, files: list[str], options: dict[str, str]) -> dict[str, DataFrame]:
    """A frame for each schema among the files, under the name of its first file. Times of day and UUIDs are text."""
    alike: defaultdict[str, list[str]] = defaultdict(list)
    for file in files:
        alike[parquet_schema(spark, file).toString()].append(file)
    return {unquote(uris[0]): _read_alike(spark, uris, options) for uris in alike.values()}


def _read_alike(spark: SparkSession, uris: list[str], options: dict[str, str]) -> DataFrame:
    fields = list[T.StructField]()
    texts = dict[str, Column]()
    for field in parquet_schema(spark, uris[0]).getFields():
        name = field.getName()
        logical = str(field.getLogicalTypeAnnotation())
        if logical.startswith("TIME("):
            unit = logical.removeprefix("TIME(").partition(",")[0]
            fields.append(T.StructField(name, T.IntegerType() if unit == "MILLIS" else T.LongType()))
            texts[name] = _time_of_day(named(name), _PER_SECOND[unit])
        elif logical == "UUID":
            fields.append(T.StructField(name, T.BinaryType()))
            texts[name] = F.regexp_replace(F.lower(F.hex(named(name))), "(.{8})(.{4})(.{4})(.{4})", "$1-$2-$3-$4-")
        elif converted := _as_spark_reads(spark, field):
            fields.append(converted)
        else:
            log.warning('Spark cannot read the type of the column "%s", so it is left out.', name)
    paths = list(map(unquote, uris))
    return with_timestamps(spark.read.load(paths, "parquet", T.StructType(fields), **options).withColumns(texts))


def _time_of_day(ticks: Column, per_second: int) -> Column:
    """As 13:30:00, with six decimals where there is a fraction."""
    micros = (ticks.cast("decimal(30,0)") * 10**6 / per_second).cast("long")
    hours = F.floor(micros / 3_600_000_000)
    minutes = F.floor(micros / 60_000_000) % 60
    text = F.format_string("%02d:%02d:%02d.%06d", hours, minutes, F.floor(micros / 10**6) % 60, micros % 10**6)
    return F.when(ticks.isNotNull(), F.regexp_replace(text, r"\.0+$", ""))


def _as_spark_reads(spark: SparkSession, field: Any) -> T.StructField | None:
    jvm: Any = spark.sparkContext._jvm
    if "(TIME(" in field.toString():  # inside a struct or an array
        return None
    settings = spark._jsparkSession.sessionState().conf()
    converter = jvm.org.apache.spark.sql.execution.datasources.parquet.ParquetToSparkSchemaConverter(settings)
    try:
        schema = converter.convert(jvm.org.apache.parquet.schema.MessageType("row", [field]))
    except Exception as error:
        if not is_from_spark(error):
            raise
        return None
    return T.StructType.fromJson(json.loads(schema.json()))[0]
