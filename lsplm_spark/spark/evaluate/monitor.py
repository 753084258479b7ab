"""Counting what a scoring job sees, for the check that comes before its scores are written."""

import pickle
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import AccumulatorParam, Broadcast, SparkContext, TaskContext
from pyspark.sql import DataFrame

from lsplm_spark.features.encoder import Encoded, Encoder
from lsplm_spark.features.merging import field_by_field, merged, total
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.model.health import Ranges, ValueCounts
from lsplm_spark.model.plausibility import Spread
from lsplm_spark.model.seen import Seen
from lsplm_spark.spark.names import by_place, find_all, with_fields


@dataclass(frozen=True)
class Observed:
    values: ValueCounts
    scores: Spread

    __add__ = field_by_field


class _LatestByPartition(AccumulatorParam):
    """So that a task that runs twice counts once."""

    def zero(self, _: dict) -> dict:
        return {}

    def addInPlace(self, earlier: dict, later: dict) -> dict:
        return earlier | later


class Monitor:
    """It counts on the way, with no second read. The driver makes one, and each task adds to a copy of its own."""

    def __init__(self, context: SparkContext, seen: Seen, ranges: Ranges) -> None:
        self._seen, self._ranges = context.broadcast(seen), ranges
        self._found = context.accumulator({}, _LatestByPartition())
        self._own: Observed | None = None

    def add(
        self, encoder: Encoder, arrays: Mapping[str, pa.Array], encoded: Encoded, scores: NDArray[np.float64]
    ) -> None:
        task = TaskContext.get()
        assert task is not None
        values = ValueCounts.of(encoded.block, encoded, encoder, self._seen.value).with_outside(arrays, self._ranges)
        spread = Spread(float(scores.sum()), float(scores.min(initial=1)), float(scores.max(initial=0)))
        self._own = merged(self._own, Observed(values, spread))
        self._found.add({task.partitionId(): self._own})

    @property
    def observed(self) -> Observed:
        """Once some rows have been scored."""
        found = total(each for _, each in sorted(self._found.value.items()))
        assert found is not None
        return found


def count_values(frame: DataFrame, encoder: Encoder, seen: Seen, ranges: Ranges) -> ValueCounts | None:
    """In a read of its own, of an encoder without derived columns."""
    names, shared = list(encoder.by_name), frame.sparkSession.sparkContext.broadcast(seen)
    frame = with_fields(frame, names)
    narrow = by_place(frame.select(find_all(frame, names)))
    parts = narrow.mapInArrow(partial(_count_partition, encoder, shared, ranges), "counts binary").collect()
    return total(pickle.loads(part.counts) for part in parts)


def _count_partition(
    encoder: Encoder, seen: Broadcast, ranges: Ranges, batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    sources = {name: f"c{place}" for place, name in enumerate(encoder.by_name)}

    def count(batch: pa.RecordBatch) -> ValueCounts:
        arrays = {name: batch[source] for name, source in sources.items()}
        encoded = encoder.encode_rows(arrays, pa.nulls(len(batch)))
        return ValueCounts.of(encoded.block, encoded, encoder, seen.value).with_outside(arrays, ranges)

    if found := total(count(piece) for batch in batches for piece in batch_pieces(encoder, batch, sources)):
        yield pa.RecordBatch.from_pydict({"counts": [pickle.dumps(found)]})
