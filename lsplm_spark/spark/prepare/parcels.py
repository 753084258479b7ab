"""The second of a training run's two reads: rows become hashed session blocks, and features are counted on the way.

What it yields stays in Spark as parcels of pickled content, which the JVM stores and shuffles without opening them.
"""

import pickle
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD, TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.packing import Kind, Packing, contents
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.features.working_columns import (
    PART,
    SESSION,
    TRAINING,
    USER,
    WEIGHT,
)
from lsplm_spark.spark.names import by_place, hash_of

_SCHEMA = "kind int, target int, source int, number int, content binary"


def pack(frame: DataFrame, packing: Packing) -> DataFrame:
    """A frame of parcels."""
    frame = frame.where((F.col(WEIGHT) > 0) | (F.col(PART) != TRAINING))  # or they would count as uses of features
    frame = frame.withColumns({name: hash_of(F.col(name)) for name in (SESSION, USER)})
    return by_place(frame).mapInArrow(partial(_pack_partition, packing, frame.columns), _SCHEMA)


def unpack(parcels: DataFrame, kind: Kind, partitions: int | None = None) -> RDD:
    """The contents of one kind. With `partitions` they are moved to their targets, in a fixed order."""
    chosen = parcels.where(F.col("kind") == int(kind))
    if partitions:
        chosen = chosen.repartition(partitions, "target").sortWithinPartitions("source", "number")
    return chosen.select("content").rdd.map(lambda row: pickle.loads(row[0]))


def _pack_partition(packing: Packing, names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    context, counts = TaskContext.get(), {Kind.BLOCKS: packing.partitions, Kind.COUNTS: packing.shards}
    keys = {kind: _partition_keys(counts.get(kind, 1)) for kind in Kind}
    source = context.partitionId() if context else 0
    inputs = packing.encoder.input_names(names)
    named = (piece for batch in batches for piece in batch_pieces(packing.encoder, batch.rename_columns(names), inputs))
    for number, (kind, target, content) in enumerate(contents(packing, source, named)):
        key = [pa.array([int(part)], pa.int32()) for part in (kind, keys[kind][target], source, number)]
        columns = [*key, pa.array([pickle.dumps(content, protocol=5)])]
        yield pa.RecordBatch.from_arrays(columns, ["kind", "target", "source", "number", "content"])


def _partition_keys(partitions: int) -> NDArray[np.int64]:
    """For each partition, an integer that Spark's Murmur3 hash sends there."""
    bits = np.arange(30 * partitions, dtype=np.uint32) * np.uint32(0xCC9E2D51)
    bits = ((bits << 15) | (bits >> 17)) * np.uint32(0x1B873593) ^ np.uint32(42)
    bits = (((bits << 13) | (bits >> 19)) * np.uint32(5) + np.uint32(0xE6546B64)) ^ np.uint32(4)
    for shift, factor in ((16, 0x85EBCA6B), (13, 0xC2B2AE35), (16, 1)):
        bits = (bits ^ (bits >> shift)) * np.uint32(factor)
    return np.unique(bits.view(np.int32) % partitions, return_index=True)[1]
