"""The files that a session reads and writes: through its JVM's Hadoop, or over Spark Connect through Arrow."""

from pyspark.sql import SparkSession

from lsplm_spark.engines.spark import hadoop
from lsplm_spark.engines.spark.connect import client_files
from lsplm_spark.engines.spark.session import is_connect
from lsplm_spark.location import Location


def locate(spark: SparkSession, address: str) -> Location:
    return client_files.locate(address) if is_connect(spark) else hadoop.locate(spark, address)


def first_bytes(spark: SparkSession, uri: str, count: int) -> bytes:
    """Of the unpacked content of a file, under one of the escaped addresses that Spark lists files by."""
    return client_files.first_bytes(uri, count) if is_connect(spark) else hadoop.first_bytes(spark, uri, count)


def nanosecond_columns(spark: SparkSession, uri: str) -> list[str]:
    """Of a Parquet file under such an address."""
    return client_files.nanosecond_columns(uri) if is_connect(spark) else hadoop.nanosecond_columns(spark, uri)
