"""The engine that suits a session."""

from contextlib import ExitStack

from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.engines.spark.connect.engine import ConnectEngine
from lsplm_spark.engines.spark.engine import SparkEngine
from lsplm_spark.engines.spark.session import is_connect
from lsplm_spark.engines.spark.table import SparkTable


def engine_of(spark: SparkSession, cleanup: ExitStack | None = None) -> SparkEngine:
    return (ConnectEngine if is_connect(spark) else SparkEngine)(spark, cleanup or ExitStack())


def table_of(frame: DataFrame) -> SparkTable:
    return engine_of(frame.sparkSession).table_of(frame)
