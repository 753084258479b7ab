"""Parcels as rows with pickled content, which the JVM stores and shuffles without opening them."""

import pickle
from collections.abc import Callable, Iterable, Mapping
from contextlib import ExitStack
from dataclasses import dataclass, replace
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.engines.interface import Batches, Parcel
from lsplm_spark.engines.spark.partitions import SparkPartitions

SCHEMA = "kind int, partition_key int, target int, source int, number int, content binary"


@dataclass(frozen=True)
class SparkParcels:
    frame: DataFrame
    targets: Mapping[int, int]

    def unpack(self, kind: int, cleanup: ExitStack) -> SparkPartitions:
        chosen = self.frame.where(F.col("kind") == int(kind))
        if kind in self.targets:
            moved = chosen.repartition(self.targets[kind], "partition_key")
            chosen = moved.sortWithinPartitions("target", "source", "number")
        contents = chosen.select("content").rdd.map(lambda row: pickle.loads(row[0]))
        if kind in self.targets:
            cleanup.callback(contents.cleanShuffleDependencies)
        return SparkPartitions(contents)

    def collect(self, kind: int) -> list[Any]:
        rows = self.frame.where(F.col("kind") == int(kind)).select("content").collect()
        return [pickle.loads(row[0]) for row in rows]

    def kept(self, cleanup: ExitStack) -> "SparkParcels":
        cleanup.callback(self.frame.persist(StorageLevel.DISK_ONLY).unpersist, blocking=True)
        return self

    def __add__(self, later: "SparkParcels") -> "SparkParcels":
        return replace(self, frame=self.frame.union(later.frame))


def as_rows(
    function: Callable[[int, Batches], Iterable[Parcel]], targets: Mapping[int, int], source: int, batches: Batches
) -> Batches:
    keys = {kind: _partition_keys(count) for kind, count in targets.items()}
    for number, (kind, target, content) in enumerate(function(source, batches)):
        key = keys[kind][target % targets[kind]] if kind in keys else 0
        address = kind, key, target, source, number
        columns = [pa.array([int(part)], pa.int32()) for part in address]
        columns.append(pa.array([pickle.dumps(content, protocol=5)]))
        yield pa.RecordBatch.from_arrays(columns, ["kind", "partition_key", "target", "source", "number", "content"])


def _partition_keys(partitions: int) -> NDArray[np.int64]:
    """For each partition, an integer that Spark's Murmur3 hash sends there."""
    bits = np.arange(30 * partitions, dtype=np.uint32) * np.uint32(0xCC9E2D51)
    bits = ((bits << 15) | (bits >> 17)) * np.uint32(0x1B873593) ^ np.uint32(42)
    bits = (((bits << 13) | (bits >> 19)) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return np.unique(bits.view(np.int32) % partitions, return_index=True)[1]
