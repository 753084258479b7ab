"""Bringing a session's rows together, in a fixed order, with a shuffle only where they are not."""

import logging

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.survey import Sessions
from lsplm_spark.features.working_columns import SESSION
from lsplm_spark.spark.names import named

log = logging.getLogger(__name__)

_WORTHWHILE = 1.5  # rows a group
_HUGE = 10_000  # a session with more rows is cut, so that no task gets it whole


def arrange(frame: DataFrame, sessions: Sessions | None, in_fixed_order: bool, tasks: int) -> DataFrame:
    """The same rows, in an order that a lost executor does not change, with a SESSION's mostly side by side.

    `sessions` is None where grouping saves nothing.
    """
    scattered = sessions and _WORTHWHILE * sessions.distinct <= sessions.rows < _WORTHWHILE * sessions.runs
    if in_fixed_order and not scattered:
        return frame
    if scattered:
        log.info("The rows of a session are scattered, so they are shuffled. A log stored by session skips this step.")
    order, piece = "__lsplm_order", "__lsplm_piece"
    numbered = frame.withColumn(order, F.monotonically_increasing_id() if in_fixed_order else _content_hash(frame))
    huge = [key for key, rows in sessions.large.items() if rows > _HUGE] if sessions else []
    loose = F.col(SESSION).isNull() | F.xxhash64(SESSION).isin(huge) | F.lit(sessions is None)
    pieces = numbered.withColumn(piece, F.when(loose, F.floor(F.col(order) / _HUGE)))
    return pieces.repartition(tasks, SESSION, piece).sortWithinPartitions(SESSION, order).drop(order, piece)


def _content_hash(frame: DataFrame) -> Column:
    """`xxhash64` refuses maps and skips nulls, so each column's place is hashed too."""
    values = (named(name).cast("string") if "map<" in kind else named(name) for name, kind in frame.dtypes)
    return F.xxhash64(*(part for place, value in enumerate(values) for part in (F.lit(place), value)))
