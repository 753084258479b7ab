"""A table prepared for training: cached blocks, and the features that they index."""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, field
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD, Broadcast, StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.errors import InputError
from lsplm_spark.features.accidents import Accidents
from lsplm_spark.features.day_counts import DayCounts
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.features.merging import merged
from lsplm_spark.features.packing import Extent, Kind, Packing
from lsplm_spark.features.scales import inherited, measure_columns
from lsplm_spark.features.working_columns import PART, PROMOTION, STOPPING, TRAINING
from lsplm_spark.spark.prepare.grouping import arrange
from lsplm_spark.spark.prepare.parcels import pack, unpack
from lsplm_spark.spark.prepare.vocabulary import Vocabulary, choose_features
from lsplm_spark.spark.tables.holdout import shuffle_tasks
from lsplm_spark.spark.tables.split import Rows

log = logging.getLogger(__name__)

# PySpark's own MEMORY_AND_DISK is serialised and compressed, which every pass would pay to undo.
_CACHE = StorageLevel(useDisk=True, useMemory=True, useOffHeap=False, deserialized=True)


@dataclass
class TrainingSet:
    encoder: Encoder
    vocabulary: Vocabulary
    extent: Extent
    days: dict[int, DayCounts]  # by place in the window
    hashed: RDD  # of lists of HashedBlock, with all their features
    parcels: DataFrame  # which hold the validation rows with their feature ids
    seconds: float  # that preparing it took
    cache: ExitStack = field(default_factory=ExitStack)  # what keeps `blocks`

    @cached_property
    def blocks(self) -> RDD:
        """Of LabelledBlock, with the features of the census alone. The first pass over them fills the cache."""
        ids = self.hashed.context.broadcast(self.vocabulary.census.ids)
        self.cache.callback(ids.destroy)  # not sooner: a lost executor's blocks are built again from it
        blocks = self.hashed.mapPartitions(partial(_renumber, ids)).persist(_CACHE)
        self.cache.callback(blocks.unpersist, blocking=True)
        return blocks

    def admit(self, ids: NDArray[np.int64]) -> None:
        """Add features to a partial census, and to the blocks."""
        before, self.vocabulary = self.vocabulary, self.vocabulary.with_features(ids)
        if self.vocabulary is not before:
            self.cache.close()
            vars(self).pop("blocks", None)

    @property
    def rows(self) -> int:
        """How many are trained on in the end."""
        return int(self.extent.rows[[TRAINING, STOPPING] if self.vocabulary.census.finish else TRAINING].sum())


@dataclass(frozen=True)
class Needs:
    """What the coming optimisation asks of the blocks."""

    partitions: int
    screening_mass: float | None  # features with less would end as zero; None under learnt penalties
    approve: Callable[[int], None]  # refuses features that will not fit in memory


@contextmanager
def prepare(
    rows: Rows, needs: Needs, encoder: Encoder | None = None, live: Encoder | None = None
) -> Iterator[TrainingSet]:
    """Cache the rows while the context lasts.

    With an earlier model's `encoder`, bins and scales keep their meaning. Validation rows are encoded for `live` too.
    """
    frame, spec, partitions, began = rows.frame, rows.features, needs.partitions, time.perf_counter()
    encoder = inherited(encoder, rows.planned) if encoder else measure_columns(rows.planned, rows.survey, spec.bins)
    tasks, live = shuffle_tasks(frame, rows.survey), None if live == encoder else live
    packing = Packing(encoder, partitions, tasks, rows.finish, rows.is_nightly, live)
    with ExitStack() as cleanup:
        sessions = rows.survey.sessions if spec.common else None
        parcels = pack(arrange(frame, sessions, rows.in_fixed_order, tasks), packing)
        cleanup.callback(parcels.persist(StorageLevel.DISK_ONLY).unpersist, blocking=True)
        extent = _measure(parcels, rows)
        counts, hashed = unpack(parcels, Kind.COUNTS, tasks), unpack(parcels, Kind.BLOCKS, partitions)
        for shuffled in (counts, hashed):
            cleanup.callback(shuffled.cleanShuffleDependencies)
        days = _count_days(parcels) if rows.is_nightly else {}
        counts = counts.map(Accidents.of(encoder, extent.dates, list(days.values())).remove_from)
        vocabulary = choose_features(counts, extent, encoder, rows, needs.screening_mass, cleanup)
        needs.approve(vocabulary.size)
        training, stopping = extent.rows.sum(axis=1)[[TRAINING, STOPPING]]
        log.info(
            f"Prepared {training:,.0f} training rows ({training / max(extent.groups, 1):.1f} per session) and "
            f"{stopping:,.0f} for early stopping. {vocabulary.size:,} of {vocabulary.distinct:,} features "
            "pass screening."
        )
        data = TrainingSet(encoder, vocabulary, extent, days, hashed, parcels, time.perf_counter() - began)
        with data.cache:
            yield data


def validation_parcels(rows: Rows, encoder: Encoder, live: Encoder) -> DataFrame:
    """The validation rows alone, and not cached."""
    return pack(rows.frame.where(F.col(PART).isin(STOPPING, PROMOTION)), Packing(encoder, 1, 1, False, True, live))


def _measure(parcels: DataFrame, rows: Rows) -> Extent:
    found = parcels.where(F.col("kind") == int(Kind.EXTENT)).select("content").collect()
    extent = sum((pickle.loads(row[0]) for row in found), Extent())
    if rows.validation and not extent.rows[[STOPPING, PROMOTION]].all():
        raise InputError(
            f"The rows held out from {rows.validation} are too few, or have one class only. Early stopping and the "
            "promotion check each need rows with and without a click. Check the latest labels, hold out more, or "
            "train without a validation set (data.holdout = 0)."
        )
    if not (extent.rows[TRAINING] + (rows.finish and not rows.validation) * extent.rows[STOPPING]).all():
        raise InputError(
            f"The {extent.rows[TRAINING].sum():,.0f} rows left to train on beside {extent.rows[STOPPING].sum():,.0f} "
            "for validation do not hold both classes. Give more rows, hold fewer out, or shorten the window."
        )
    return extent


def _count_days(parcels: DataFrame) -> dict[int, DayCounts]:
    """In a tree, since each task's counts can take megabytes."""
    return unpack(parcels, Kind.DAYS).treeAggregate({}, merged, merged)


def _renumber(ids: Broadcast, parcels: Iterable[list[HashedBlock]]) -> Iterator[LabelledBlock]:
    index = FeatureIndex(ids.value)
    for blocks in parcels:
        for hashed in blocks:
            yield hashed.block.renumber(index.rows_of(hashed.ids))
