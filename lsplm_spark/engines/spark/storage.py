"""The files that a session reads and writes: through its JVM's Hadoop, or over Spark Connect through Arrow."""

from pyspark.sql import SparkSession

from lsplm_spark.engines.spark import hadoop
from lsplm_spark.engines.spark.connect import client_files
from lsplm_spark.engines.spark.session import is_connect
from lsplm_spark.location import LocalLocation, Location


def locate(spark: SparkSession, address: str) -> Location:
    return client_files.locate(address) if is_connect(spark) else hadoop.locate(spark, address)


def address_of(spark: SparkSession, location: Location) -> str:
    """To a classic session, a path without a scheme is on the cluster's default file system."""
    return f"file://{location}" if isinstance(location, LocalLocation) and not is_connect(spark) else str(location)
