"""Exact, distributed metrics of a frame with LABEL, WEIGHT and a score."""

import numpy as np
from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lsplm_spark.model.assessment import Ranking
from lsplm_spark.spark.names import LABEL, USER, WEIGHT

_EPSILON = 1e-15  # log loss takes no probability closer than this to 0 or 1
_BUCKETS_A_UNIT = 128  # of the logit. Buckets only spread the work: scores within one are still ranked exactly.


def rank(scored: DataFrame, score: str) -> Ranking:
    clipped = F.greatest(F.least(F.col(score), F.lit(1 - _EPSILON)), F.lit(_EPSILON))
    buckets = _tally_by(scored, score, F.floor(_BUCKETS_A_UNIT * F.log(clipped / (1 - clipped))))
    found = np.array(sorted(buckets.collect()), float).reshape(-1, 7)
    _, rows, others, clicks, predicted, loss, pairs = found.T
    return Ranking(int(rows.sum()), float(loss.sum()), others, clicks, predicted, float(pairs.sum()))


def grouped_auc(scored: DataFrame, score: str) -> float | None:
    """GAUC: each USER's own AUC, weighted by impressions. Users with one class, or with no id, are left out."""
    users = _tally_by(scored.where(F.col(USER).isNotNull()), score, F.col(USER))
    both = users.where((F.col("clicks") > 0) & (F.col("others") > 0))
    weight, auc = F.col("clicks") + F.col("others"), F.col("pairs") / (F.col("clicks") * F.col("others"))
    return both.agg(F.sum(weight * auc) / F.sum(weight)).collect()[0][0]


def _tally_by(scored: DataFrame, score: str, key: Column) -> DataFrame:
    """(key, rows, others, clicks, predicted, loss, pairs), where pairs are those of one key that are in order."""
    clicked = F.col(LABEL).cast("int")
    ties = scored.groupBy(key.alias("key"), F.col(score).alias("score")).agg(
        F.count("*").alias("rows"),
        F.sum(F.col(WEIGHT) * (1 - clicked)).alias("others"),
        F.sum(F.col(WEIGHT) * clicked).alias("clicks"),
    )
    others, clicks, probability = F.col("others"), F.col("clicks"), F.col("score")
    below = F.sum(others).over(Window.partitionBy("key").orderBy(probability)) - others / 2
    hit, miss = (F.log(F.greatest(side, F.lit(_EPSILON))) for side in (probability, 1 - probability))
    return (
        ties.withColumn("pairs", clicks * below)
        .groupBy("key")
        .agg(
            *(F.sum(name).alias(name) for name in ("rows", "others", "clicks")),
            F.sum((others + clicks) * probability).alias("predicted"),
            F.sum(-clicks * hit - others * miss).alias("loss"),
            F.sum("pairs").alias("pairs"),
        )
    )
