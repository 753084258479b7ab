"""Bringing a session's rows together, with a shuffle only where they are scattered."""

import logging
from collections.abc import Iterator

import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.sessions import session_offsets
from lsplm_spark.spark.names import SESSION

log = logging.getLogger(__name__)

_SAMPLE = 20_000
_WORTHWHILE = 1.5  # rows a group
_HUGE = 10_000  # a session with more rows is cut, so that no task gets it whole
_MAX_HUGE = 10_000


def group_sessions(frame: DataFrame) -> DataFrame:
    """The same rows, in an order where those of one SESSION mostly follow each other."""
    sessions = frame.select(SESSION).where(F.col(SESSION).isNotNull())
    sample = sessions.limit(_SAMPLE).mapInArrow(_count_runs, "rows long, runs long").collect()
    if sum(batch.rows for batch in sample) >= _WORTHWHILE * sum(batch.runs for batch in sample):
        return frame
    sizes = sessions.groupBy(SESSION).agg(F.count("*").alias("rows"))
    mean, longest = sizes.agg(F.avg("rows"), F.max("rows")).collect()[0]
    if mean < _WORTHWHILE:
        return frame
    log.info("The rows of a session are scattered, so they are shuffled. A log stored by session skips this step.")
    huge = (
        sizes.where(F.col("rows") > _HUGE).orderBy(F.desc("rows")).limit(_MAX_HUGE).collect() if longest > _HUGE else []
    )
    loose = F.col(SESSION).isNull() | F.col(SESSION).isin([row[SESSION] for row in huge])
    order, piece = "__lsplm_order", "__lsplm_piece"
    numbered = frame.withColumn(order, F.monotonically_increasing_id())
    pieces = numbered.withColumn(piece, F.when(loose, F.floor(F.col(order) / _HUGE)))
    return pieces.repartition(SESSION, piece).sortWithinPartitions(SESSION, order).drop(order, piece)


def _count_runs(batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        runs = len(session_offsets(batch[0], batch.select([]))) - 1
        yield pa.RecordBatch.from_pydict({"rows": [len(batch)], "runs": [runs]})
