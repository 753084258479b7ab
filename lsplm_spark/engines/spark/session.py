"""What a session allows. One over Spark Connect has no JVM at hand, and a serverless one refuses yet more."""

from contextlib import AbstractContextManager, suppress

from pyspark.errors import AnalysisException
from pyspark.sql import SparkSession

from lsplm_spark.errors import SetupError


def is_connect(spark: SparkSession) -> bool:
    return type(spark).__module__.startswith("pyspark.sql.connect")


def where_allowed() -> AbstractContextManager[None]:
    """For a step that scoring can do without. Serverless clusters refuse caching, refreshing and most settings."""
    return suppress(AnalysisException)


def cannot_train() -> SetupError:
    return SetupError(
        "Training does not work over Spark Connect, which has no RDDs or broadcasts to run its passes on. "
        "Use spark-submit or a classic SparkSession, or --engine local for local files."
    )
