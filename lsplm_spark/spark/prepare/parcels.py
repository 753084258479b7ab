"""The second of a training run's two reads: rows become hashed session blocks, and features are counted on the way.

What it yields stays in Spark as parcels of pickled content, which the JVM stores and shuffles without opening them.
"""

import pickle
from collections.abc import Iterator
from dataclasses import dataclass, field, replace
from enum import IntEnum
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD, TaskContext
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.counting import count_block, merge_counts
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashed import HashedBlock, hash_rows
from lsplm_spark.features.merging import field_by_field
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.spark.names import (
    DRAW,
    LABEL,
    LEVELLING,
    PART,
    PROMOTION,
    SESSION,
    STOPPING,
    TRAINING,
    USER,
    WEIGHT,
    by_place,
    hash_of,
)

_PENDING_COUNTS = 2_000_000  # rows of counts that a task holds before it merges or sends them
_SCHEMA = "kind int, target int, source int, number int, content binary"


class Kind(IntEnum):
    BLOCKS = 0  # a list of HashedBlock, to train on and to stop early on
    COUNTS = 1
    EXTENT = 2
    VALIDATION = 3  # a ValidationBatch
    LEVELLING = 4  # a list of HashedBlock


@dataclass(frozen=True)
class ValidationBatch:
    hashed: HashedBlock
    users: pa.Array  # hashes
    draws: NDArray[np.float64]
    for_live: HashedBlock | str | None = None  # as a live model with another encoder sees it, or why it cannot


@dataclass(frozen=True)
class Extent:
    """How much data there is. The arrays are (parts, 2), for rows without and with a click."""

    rows: NDArray[np.float64] = field(default_factory=lambda: np.zeros((4, 2)))  # those of weight 0 left out
    weight: NDArray[np.float64] = field(default_factory=lambda: np.zeros((4, 2)))
    groups: int = 0  # of the training rows
    checksum: int = 0  # of the rows; modulo 2**64 it does not depend on their order or their batches

    __add__ = field_by_field

    @classmethod
    def of(cls, hashed: HashedBlock, part: int) -> "Extent":
        block, checksum, extent = hashed.block, hashed.checksum * (2 * part + 1), cls()
        extent.rows[part] = np.bincount(block.clicked, block.importance > 0, 2)
        extent.weight[part] = np.bincount(block.clicked, block.importance, 2)
        return replace(extent, groups=(len(block.features.offsets) - 1) * (part == TRAINING), checksum=checksum)


@dataclass(frozen=True)
class Packing:
    encoder: Encoder
    partitions: int
    shards: int  # of the counts
    finish: bool  # whether the rows for early stopping will be trained on too
    assessed: bool  # whether the validation rows are to be kept for an assessment
    live: Encoder | None  # the live model's, if it differs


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
    for number, (kind, target, content) in enumerate(_contents(packing, source, named)):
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


def _contents(packing: Packing, source: int, batches: Iterator[pa.RecordBatch]) -> Iterator[tuple[Kind, int, Any]]:
    """Blocks are dealt out in turn, so every partition gets as much. Counts go where their id says."""
    extent, pending, partitions = Extent(), list[pa.Table](), packing.partitions
    for turn, batch in enumerate(batches, source):
        blocks, parts = [], batch[PART].to_numpy()
        for part in np.unique(parts).tolist():
            rows = batch if (parts == part).all() else batch.filter(parts == part)
            hashed, text = hash_batch(packing.encoder, rows)
            extent += Extent.of(hashed, part)
            if part in (TRAINING, STOPPING):
                blocks.append(replace(hashed, block=replace(hashed.block, validation=part == STOPPING)))
                pending.append(count_block(blocks[-1], text, trained_on=part == TRAINING or packing.finish))
            if part in (STOPPING, PROMOTION) and packing.assessed:
                yield (
                    Kind.VALIDATION,
                    0,
                    ValidationBatch(hashed, rows[USER], np.array(rows[DRAW]), _for_live(packing.live, rows)),
                )
            if part == LEVELLING:
                yield Kind.LEVELLING, 0, [hashed]
        yield Kind.BLOCKS, turn % partitions, blocks
        if sum(map(len, pending)) > _PENDING_COUNTS:
            pending = [merge_counts(pending)]
            if len(pending[0]) > _PENDING_COUNTS // 2:
                yield from _shards(pending.pop(), packing.shards)
    if pending:
        yield from _shards(merge_counts(pending), packing.shards)
    yield Kind.EXTENT, 0, extent


def hash_batch(encoder: Encoder, batch: pa.RecordBatch) -> tuple[HashedBlock, pa.StringArray]:
    arrays = {name: batch[found] for name, found in encoder.input_names(batch.schema.names).items()}
    return hash_rows(encoder, arrays, batch[SESSION], batch[LABEL], batch[WEIGHT])


def _for_live(encoder: Encoder | None, batch: pa.RecordBatch) -> HashedBlock | str | None:
    try:
        return hash_batch(encoder, batch)[0] if encoder else None
    except InputError as error:
        return str(error)


def _shards(counts: pa.Table, partitions: int) -> Iterator[tuple[Kind, int, pa.Table]]:
    targets = counts["id"].to_numpy() % partitions
    for target in np.unique(targets).tolist():
        yield Kind.COUNTS, target, counts.filter(targets == target)
