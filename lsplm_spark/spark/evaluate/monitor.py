"""Counting what a scoring job sees on its way, with no second read."""

from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import AccumulatorParam, SparkContext, TaskContext

from lsplm_spark.features.encoder import Encoded
from lsplm_spark.features.merging import merged, total
from lsplm_spark.model.scorecard import count_values
from lsplm_spark.model.seen import Seen

Sums = dict[str, Any]  # "rows", "scores", and "values" as `count_values` gives them


class _LatestByPartition(AccumulatorParam):
    """So that a task that runs twice counts once."""

    def zero(self, _: dict) -> dict:
        return {}

    def addInPlace(self, earlier: dict, later: dict) -> dict:
        return earlier | later


class Monitor:
    """The driver makes one and reads `sums`; each task adds to a copy of its own."""

    def __init__(self, context: SparkContext, seen: Seen) -> None:
        self._seen, self._found = context.broadcast(seen), context.accumulator({}, _LatestByPartition())
        self._own: Sums = {}

    def add(self, encoded: Encoded, scores: NDArray[np.float64], columns: int) -> None:
        values, task = count_values(encoded.block, encoded, columns, self._seen.value), TaskContext.get()
        assert task is not None
        self._own = merged(self._own, {"rows": len(scores), "scores": scores.sum(), "values": values})
        self._found.add({task.partitionId(): self._own})

    @property
    def sums(self) -> Sums:
        return total(sums for _, sums in sorted(self._found.value.items())) or {}
