"""A table prepared for training: cached blocks, and the features that they index."""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

from pyspark import RDD, Broadcast, StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.spark.names import PROMOTION, STOPPING, TRAINING
from lsplm_spark.spark.prepare.columns import measure_columns, plan_columns
from lsplm_spark.spark.prepare.grouping import group_sessions
from lsplm_spark.spark.prepare.parcels import Extent, Kind, Packing, pack, unpack
from lsplm_spark.spark.prepare.vocabulary import Vocabulary, choose_features
from lsplm_spark.spark.tables.split import Rows

log = logging.getLogger(__name__)

# PySpark's own MEMORY_AND_DISK is serialised and compressed, which every pass would pay to undo.
_CACHE = StorageLevel(useDisk=True, useMemory=True, useOffHeap=False, deserialized=True)


@dataclass(frozen=True)
class TrainingSet:
    encoder: Encoder
    vocabulary: Vocabulary
    extent: Extent
    blocks: RDD  # of LabelledBlock
    parcels: DataFrame  # which hold the validation rows with their feature ids
    seconds: float  # that preparing it took

    @property
    def rows(self) -> int:
        """How many are trained on in the end."""
        return int(self.extent.rows[[TRAINING, STOPPING] if self.vocabulary.census.finish else TRAINING].sum())


@dataclass(frozen=True)
class Needs:
    """What the coming optimisation asks of the blocks."""

    partitions: int
    screening_mass: float | None  # features with less would end as zero; None under learnt penalties
    approve: Callable[[int], None]  # refuses a number of features that will not fit in memory


@contextmanager
def prepare(
    rows: Rows, needs: Needs, encoder: Encoder | None = None, live: Encoder | None = None
) -> Iterator[TrainingSet]:
    """Cache the rows while the context lasts.

    With an earlier model's `encoder`, bins and scales keep their meaning. Validation rows are encoded for `live` too.
    """
    frame, spec, partitions, began = rows.frame, rows.features, needs.partitions, time.perf_counter()
    encoder = encoder or measure_columns(frame, plan_columns(frame, spec), rows.survey, spec.bins)
    packing = Packing(encoder, partitions, rows.finish, bool(rows.validation), None if live == encoder else live)
    with ExitStack() as cleanup:
        parcels = pack(group_sessions(frame, rows.survey.sessions) if spec.common else frame, packing)
        cleanup.callback(parcels.persist(StorageLevel.DISK_ONLY).unpersist, blocking=True)
        extent = _measure(parcels, rows)
        counts, blocks = (unpack(parcels, kind, partitions) for kind in (Kind.COUNTS, Kind.BLOCKS))
        for shuffled in (counts, blocks):
            cleanup.callback(shuffled.cleanShuffleDependencies)
        vocabulary = choose_features(counts, extent, encoder, rows, needs.screening_mass, needs.approve)
        ids = frame.sparkSession.sparkContext.broadcast(vocabulary.census.ids)
        cleanup.callback(ids.destroy)  # not sooner: a lost executor's blocks are built again from it
        cached = blocks.mapPartitions(partial(_renumber, ids)).persist(_CACHE)
        cleanup.callback(cached.unpersist, blocking=True)
        cached._jrdd.count()  # in the JVM, since `count()` would send every block to Python again
        training, stopping = extent.rows.sum(axis=1)[[TRAINING, STOPPING]]
        log.info(
            f"Prepared {training:,.0f} training rows ({training / max(extent.groups, 1):.1f} per session) and "
            f"{stopping:,.0f} for early stopping. {len(vocabulary.census.ids) - 1:,} of {vocabulary.seen:,} features "
            "pass screening."
        )
        yield TrainingSet(encoder, vocabulary, extent, cached, parcels, time.perf_counter() - began)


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


def _renumber(ids: Broadcast, parcels: Iterable[list[HashedBlock]]) -> Iterator[LabelledBlock]:
    index = FeatureIndex(ids.value)
    for blocks in parcels:
        for hashed in blocks:
            yield hashed.block.renumber(index.rows_of(hashed.ids))
