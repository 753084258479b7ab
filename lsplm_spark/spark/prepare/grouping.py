"""Bringing a session's rows together, with a shuffle only where they are scattered."""

import logging

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.survey import Sessions
from lsplm_spark.spark.names import SESSION

log = logging.getLogger(__name__)

_WORTHWHILE = 1.5  # rows a group
_HUGE = 10_000  # a session with more rows is cut, so that no task gets it whole


def group_sessions(frame: DataFrame, sessions: Sessions | None) -> DataFrame:
    """The same rows, in an order where those of one SESSION mostly follow each other."""
    if sessions is None or not _WORTHWHILE * sessions.distinct <= sessions.rows < _WORTHWHILE * sessions.runs:
        return frame
    log.info("The rows of a session are scattered, so they are shuffled. A log stored by session skips this step.")
    huge = [key for key, rows in sessions.large.items() if rows > _HUGE]
    loose = F.col(SESSION).isNull() | F.xxhash64(SESSION).isin(huge)
    order, piece = "__lsplm_order", "__lsplm_piece"
    numbered = frame.withColumn(order, F.monotonically_increasing_id())
    pieces = numbered.withColumn(piece, F.when(loose, F.floor(F.col(order) / _HUGE)))
    return pieces.repartition(SESSION, piece).sortWithinPartitions(SESSION, order).drop(order, piece)
