"""`lsplm evaluate`: a stored model's metrics on a labelled source."""

from pyspark import StorageLevel
from pyspark.sql import SparkSession

from lsplm_spark.model.training import Metrics
from lsplm_spark.spark.evaluate.metrics import grouped_auc, rank
from lsplm_spark.spark.evaluate.scoring import with_scores
from lsplm_spark.spark.names import LABEL, USER, WEIGHT
from lsplm_spark.spark.tables.split import label_rows
from lsplm_spark.workflows.parts.request import Request, open_request


def evaluate(spark: SparkSession, request: Request) -> Metrics:
    model, data, source = open_request(spark, request)
    rows = label_rows(source.frame, data, data.classes, request.input).frame
    scored = with_scores(rows, model, data.session, "score", keep=[LABEL, WEIGHT, USER])
    try:
        return rank(scored.persist(StorageLevel.MEMORY_AND_DISK), "score").metrics(grouped_auc(scored, "score"))
    finally:
        scored.unpersist()
