"""`lsplm evaluate`: a stored model's metrics on a labelled source."""

from pyspark.sql import SparkSession

from lsplm_spark.model.training import Metrics
from lsplm_spark.spark.evaluate.metrics import measure
from lsplm_spark.spark.tables.labelled import label_rows
from lsplm_spark.spark.tables.sources import open_source
from lsplm_spark.workflows.parts.request import Request, open_request


def evaluate(spark: SparkSession, request: Request) -> Metrics:
    _, model, data, window = open_request(spark, request)
    source = open_source(spark, request.input, data, window)
    return measure(label_rows(source, data, data.classes, request.input, []).frame, model)
