"""Parcels as rows with pickled content, which the JVM stores and shuffles without opening them."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from itertools import accumulate, pairwise
from typing import Any

import numpy as np
import pyarrow as pa
import pyspark
from numpy.typing import NDArray
from pyspark.sql import DataFrame, Row

from lsplm_spark.engines.interface import Batches, Parcel, Partitions
from lsplm_spark.engines.spark.partitions import SparkPartitions, discard_last_shuffle

CONTENT = "content binary"
_ADDRESS = "partition_key", "target", "source", "number"
SCHEMA = ", ".join([*(f"{name} int" for name in _ADDRESS), CONTENT])


@dataclass(frozen=True)
class SparkParcels:
    frame: DataFrame
    targets: Mapping[int, int]

    def delivered(self, cleanup: ExitStack) -> dict[int, Partitions]:
        """One shuffle, in which each kind has partitions of its own. Its files keep them, so nothing is cached."""
        rows = self.moved().rdd
        cleanup.callback(discard_last_shuffle, rows)
        return {kind: SparkPartitions(_only(rows, own).map(opened)) for kind, own in _places(self.targets).items()}

    def moved(self) -> DataFrame:
        """The contents, each in the partition of its kind and target."""
        moved = self.frame.repartition(sum(self.targets.values()), _ADDRESS[0]).sortWithinPartitions(*_ADDRESS[1:])
        return moved.select("content")

    def __add__(self, later: "SparkParcels") -> "SparkParcels":
        return replace(self, frame=self.frame.union(later.frame))


def as_rows(
    function: Callable[[int, Batches], Iterable[Parcel]], targets: Mapping[int, int], source: int, batches: Batches
) -> Batches:
    keys, places = _partition_keys(sum(targets.values())), _places(targets)
    for number, (kind, target, content) in enumerate(function(source, batches)):
        address = keys[places[kind][target % targets[kind]]], target, source, number
        columns = [pa.array([int(part)], pa.int32()) for part in address]
        yield pa.RecordBatch.from_arrays([*columns, _pickled(content)], [*_ADDRESS, "content"])


def as_contents(function: Callable[[int, Batches], Iterable[Any]], source: int, batches: Batches) -> Batches:
    """Results that need no address."""
    return (pa.RecordBatch.from_arrays([_pickled(content)], ["content"]) for content in function(source, batches))


def opened(row: Row) -> Any:
    return pickle.loads(row[0])


def _pickled(content: Any) -> pa.Array:
    return pa.array([pickle.dumps(content, protocol=5)])


def _places(targets: Mapping[int, int]) -> dict[int, range]:
    """Each kind's partitions of the shuffle."""
    bounds = pairwise(accumulate(targets.values(), initial=0))
    return {kind: range(first, stop) for kind, (first, stop) in zip(targets, bounds, strict=True)}


def _only(rows: "pyspark.RDD", places: range) -> "pyspark.RDD":
    """No task is started for the other partitions. Scala takes a set for the function that picks them."""
    jvm: Any = rows.context._jvm
    chosen = jvm.PythonUtils.toSeq(list(places)).toSet()
    pruned = jvm.org.apache.spark.rdd.PartitionPruningRDD.create(rows._jrdd.rdd(), chosen)
    return pyspark.RDD(pruned.toJavaRDD(), rows.context, rows._jrdd_deserializer)


def _partition_keys(partitions: int) -> NDArray[np.int64]:
    """For each partition, an integer that Spark's hash sends there: 32-bit Murmur3, with the seed 42.

    With 30 candidates for each partition, the chance that one gets none is e^-30.
    """
    bits = np.arange(30 * partitions, dtype=np.uint32) * np.uint32(0xCC9E2D51)
    bits = ((bits << 15) | (bits >> 17)) * np.uint32(0x1B873593) ^ np.uint32(42)
    bits = (((bits << 13) | (bits >> 19)) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return np.unique(bits.view(np.int32) % partitions, return_index=True)[1]
