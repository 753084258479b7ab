"""Random draws that hang on a row's content, so that no partitioning, rerun or seed changes them."""

import re
from collections.abc import Sequence

from pyspark.sql import Column, DataFrame, Window
from pyspark.sql import functions as F

from lsplm_spark.features.survey import Survey
from lsplm_spark.features.working_columns import DRAW, LABEL, LEVELLING, PART, SESSION, TRAINING, WEIGHT
from lsplm_spark.spark.names import named

_KEY = "__lsplm_key"
_ROWS_A_TASK = 250_000


def with_session_draw(frame: DataFrame, features: list[str]) -> DataFrame:
    """Add DRAW, uniform in [0, 1) and the same for all rows of a session."""
    return frame.withColumn(DRAW, _uniform(F.lit("holdout"), F.coalesce(F.col(SESSION), content_of(features))))


def with_quick_draw(frame: DataFrame) -> DataFrame:
    """The same, except that a row without a session goes by its place in the input, which must be fixed."""
    key = F.coalesce(F.col(SESSION), F.monotonically_increasing_id().cast("string"))
    return frame.withColumn(DRAW, _uniform(F.lit("holdout"), key))


def with_row_draw(frame: DataFrame, features: list[str], partitions: int, order: Sequence[Column] = ()) -> DataFrame:
    """The same for data with no sessions. It takes a shuffle to number equal rows, so that they fall apart.

    `order` numbers the rows that differ in other columns.
    """
    keyed = frame.withColumn(_KEY, F.xxhash64(content_of([*features, LABEL]))).repartition(partitions, _KEY)
    repeat = F.row_number().over(Window.partitionBy(_KEY).orderBy(*order, WEIGHT))
    return keyed.withColumn(DRAW, _uniform(F.col(_KEY), repeat)).drop(_KEY)


def sample_negatives(frame: DataFrame, share: float, own: list[str]) -> DataFrame:
    """Keep a share of the training rows without a click, with weights that make up for the others.

    Shifting the intercept by `log(share)` instead, as one does for logistic regression, would be wrong for a mixture.
    A second sample, for levelling, stands for the rows that are left out.
    """
    second, draw = min(share, 1 - share), F.col(_KEY)
    sampled = (F.col(PART) == TRAINING) & ~F.col(LABEL)
    frame = frame.withColumn(_KEY, F.when(sampled, _uniform(F.col(DRAW), content_of([*own, LABEL]))))
    factor = F.when(draw < share, 1 / share).when(draw >= share, (1 - share) / second).otherwise(1.0)
    changes = {WEIGHT: F.col(WEIGHT) * factor, PART: F.when(draw >= share, LEVELLING).otherwise(F.col(PART))}
    return frame.where(draw.isNull() | (draw < share + second)).withColumns(changes).drop(_KEY)


def shuffle_tasks(frame: DataFrame, survey: Survey) -> int:
    """A number of our own, since Spark's follows the size of compressed blocks, which follows the order of arrival."""
    return max(frame.sparkSession.sparkContext.defaultParallelism, survey.rows // _ROWS_A_TASK)


def is_shuffled(frame: DataFrame) -> bool:
    """After a join or any other shuffle, a partition's rows come in the order in which they happen to arrive."""
    plan = frame._jdf.queryExecution().executedPlan().toString()
    return bool(re.search(r"\bExchange \w+(?i:partition)|JDBCRelation", plan))


def content_of(names: list[str]) -> Column:
    """As JSON, since `xxhash64` of bare columns skips nulls, runs arrays together and refuses maps."""
    return F.translate(F.to_json(F.struct([named(name) for name in names])), '"', "")  # so 7 and "7" are equal


def _uniform(*parts: Column) -> Column:
    return F.pmod(F.xxhash64(*parts), F.lit(2**40)) / 2**40
