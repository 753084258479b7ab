"""The one pass over the table: rows become hashed session blocks, and features are counted on the way."""

import pickle
import zlib
from collections.abc import Iterator
from dataclasses import astuple, dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray
from pyspark import RDD, TaskContext
from pyspark.sql import DataFrame

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.spark.names import LABEL, SESSION, VALIDATION, WEIGHT
from lsplm_spark.spark.prepare.counting import count_block, distinct, merge_counts

BLOCKS, COUNTS, EXTENT = range(3)  # what a parcel holds
_PENDING_COUNTS = 2_000_000  # rows of counts that a task holds before it merges or sends them


@dataclass(frozen=True)
class HashedBlock:
    block: LabelledBlock  # its indices point into `ids`
    ids: NDArray[np.int64]


@dataclass(frozen=True)
class Extent:
    """How much data there is. Weights, sessions and `rows` are of the training rows."""

    rows: int = 0
    groups: int = 0
    weight: float = 0.0
    clicks: float = 0.0
    validation_rows: int = 0
    checksum: int = 0  # of all that the blocks hold

    @classmethod
    def of(cls, hashed: HashedBlock) -> "Extent":
        block, checksum = hashed.block, zlib.crc32(hashed.ids.data)
        for array in block.arrays:
            checksum = zlib.crc32(array.data, checksum)
        if block.validation:
            return cls(validation_rows=len(block.clicked), checksum=2 * checksum)
        weight, clicks = (
            float(part.sum(dtype=np.float64)) for part in (block.importance, block.importance[block.clicked])
        )
        return cls(len(block.clicked), len(block.features.offsets) - 1, weight, clicks, 0, checksum)

    def __add__(self, other: "Extent") -> "Extent":
        return Extent(*(mine + theirs for mine, theirs in zip(astuple(self), astuple(other), strict=True)))


def hash_rows(frame: DataFrame, encoder: Encoder, partitions: int) -> RDD:
    """Parcels `(kind, (target partition, source partition, number), pickled content)`."""
    schema = "kind int, target int, source int, number int, content binary"
    by_place = frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))  # mapInArrow minds dots and backticks
    parcels = by_place.mapInArrow(partial(_hash_partition, encoder, partitions, frame.columns), schema)
    return parcels.rdd.map(lambda row: (row[0], tuple(row[1:4]), bytes(row[4])))


def deliver(parcels: RDD, kind: int, partitions: int) -> RDD:
    """Move one kind of parcel to its target partitions, in a fixed order. The values stay pickled."""
    chosen = parcels.filter(lambda parcel: parcel[0] == kind).map(lambda parcel: parcel[1:])
    return chosen.repartitionAndSortWithinPartitions(partitions, lambda key: key[0])


def _hash_partition(
    encoder: Encoder, partitions: int, names: list[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    context = TaskContext.get()
    source = context.partitionId() if context else 0
    named = (batch.rename_columns(names) for batch in batches)
    for number, (kind, target, content) in enumerate(_contents(encoder, partitions, source, named)):
        key = [pa.array([part], pa.int32()) for part in (kind, target, source, number)]
        columns = [*key, pa.array([pickle.dumps(content, protocol=5)])]
        yield pa.RecordBatch.from_arrays(columns, ["kind", "target", "source", "number", "content"])


def _contents(
    encoder: Encoder, partitions: int, source: int, batches: Iterator[pa.RecordBatch]
) -> Iterator[tuple[int, int, Any]]:
    """Blocks are dealt out in turn, so every partition gets as much. Counts go where their id says."""
    extent, pending = Extent(), list[pa.Table]()
    for turn, batch in enumerate(batches, source):
        blocks = []
        for rows, validation in _by_role(batch):
            hashed, counts = _hash_batch(encoder, rows, validation)
            blocks.append(hashed)
            extent += Extent.of(hashed)
            pending += [] if validation else [counts]
        yield BLOCKS, turn % partitions, blocks
        if sum(map(len, pending)) > _PENDING_COUNTS:
            pending = [merge_counts(pending)]
            if len(pending[0]) > _PENDING_COUNTS // 2:
                yield from _shards(pending.pop(), partitions)
    if pending:
        yield from _shards(merge_counts(pending), partitions)
    yield EXTENT, 0, extent


def _by_role(batch: pa.RecordBatch) -> Iterator[tuple[pa.RecordBatch, bool]]:
    for validation, chosen in ((False, pc.invert(batch[VALIDATION])), (True, batch[VALIDATION])):
        if chosen.true_count:
            yield (batch if chosen.true_count == len(batch) else batch.filter(chosen)), validation


def _hash_batch(encoder: Encoder, batch: pa.RecordBatch, validation: bool) -> tuple[HashedBlock, pa.Table]:
    encoded = encoder.encode_rows({column.name: batch[column.name] for column in encoder.inputs}, batch[SESSION])
    ids, slots, firsts = distinct(encoded.ids)
    clicked, importance = np.array(batch[LABEL], bool), np.array(batch[WEIGHT], np.float32)
    block = LabelledBlock(encoded.block.renumber(slots), clicked, importance, validation)
    return HashedBlock(block, ids), count_block(block, ids, encoded.columns[firsts], encoded.text.take(firsts))


def _shards(counts: pa.Table, partitions: int) -> Iterator[tuple[int, int, pa.Table]]:
    targets = counts["id"].to_numpy() % partitions
    for target in np.unique(targets).tolist():
        yield COUNTS, target, counts.filter(targets == target)
