"""`lsplm score`: a source's rows with their click probabilities."""

from pyspark.sql import SparkSession

from lsplm_spark.features.encoder import match_names
from lsplm_spark.spark.evaluate.scoring import with_scores
from lsplm_spark.spark.tables.sources import read_source
from lsplm_spark.spark.tables.targets import refuse_overlap, write_target
from lsplm_spark.workflows.parts.request import Request, open_request


def score(
    spark: SparkSession, request: Request, output: str, keep: list[str] | None = None, region: bool = False
) -> None:
    """Every row is scored: `data.where` is for training and evaluation."""
    refuse_overlap(spark, output, request.input)
    model, data, window = open_request(spark, request)
    source = read_source(spark, request.input, data, window)
    if keep is not None:
        wanted = keep + ([source.window.column] if source.window else [])
        keep = list(dict.fromkeys(match_names(wanted, source.frame.columns, request.input).values()))
    scores = with_scores(source.frame, model, data.session, "score", "region" if region else None, keep)
    write_target(scores, output, source.window)
