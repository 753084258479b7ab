"""A table prepared for training: cached blocks, and the features that they index."""

import logging
import pickle
import time
from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
from pyspark import RDD, Broadcast, StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.names import LABEL, SESSION, VALIDATION, WEIGHT, find_all
from lsplm_spark.spark.prepare.columns import measure_columns, plan_columns
from lsplm_spark.spark.prepare.grouping import group_sessions
from lsplm_spark.spark.prepare.parcels import BLOCKS, COUNTS, EXTENT, Extent, deliver, hash_rows
from lsplm_spark.spark.prepare.vocabulary import Vocabulary, choose_features

log = logging.getLogger(__name__)

# PySpark's own MEMORY_AND_DISK is serialised and compressed, which every pass would pay to undo.
_CACHE = StorageLevel(useDisk=True, useMemory=True, useOffHeap=False, deserialized=True)


@dataclass(frozen=True)
class TrainingSet:
    encoder: Encoder
    vocabulary: Vocabulary
    extent: Extent
    blocks: RDD  # of LabelledBlock
    seconds: float  # that preparing it took


@dataclass(frozen=True)
class Needs:
    """What the coming optimisation asks of the blocks."""

    partitions: int
    screening_mass: float  # features with less would end as zero
    approve: Callable[[int], None]  # refuses a number of features that will not fit in memory


@contextmanager
def prepare(frame: DataFrame, spec: FeatureSpec, needs: Needs, encoder: Encoder | None = None) -> Iterator[TrainingSet]:
    """Cache a frame of the features' columns, LABEL, WEIGHT, SESSION and VALIDATION while the context lasts.

    With an earlier model's `encoder`, bins and scales keep their meaning.
    """
    context, partitions, began = frame.sparkSession.sparkContext, needs.partitions, time.perf_counter()
    frame = frame.select(*find_all(frame, spec.inputs), LABEL, WEIGHT, SESSION, VALIDATION)
    encoder = encoder or measure_columns(frame.where(~F.col(VALIDATION)), plan_columns(frame, spec), spec.bins)
    with ExitStack() as cleanup:
        parcels = hash_rows(group_sessions(frame) if spec.common else frame, encoder, partitions)
        _hold(cleanup, parcels, StorageLevel.DISK_ONLY)
        extent = _measure(parcels)
        counts, blocks = (deliver(parcels, kind, partitions) for kind in (COUNTS, BLOCKS))
        cleanup.callback(counts.cleanShuffleDependencies)
        vocabulary = choose_features(counts, extent, encoder, spec, needs.screening_mass, needs.approve)
        ids = context.broadcast(vocabulary.census.ids)
        cleanup.callback(ids.destroy)  # not sooner: a lost executor's blocks are built again from it
        cached = _hold(cleanup, blocks.mapPartitions(partial(_renumber, ids)), _CACHE)
        cached.count()
        parcels.unpersist()
        log.info(
            "Prepared %s training rows (%.1f per session) and %s for early stopping. %s of %s features pass screening.",
            f"{extent.rows:,}",
            extent.rows / extent.groups,
            *(f"{number:,}" for number in (extent.validation_rows, len(vocabulary.columns) - 1, vocabulary.seen)),
        )
        yield TrainingSet(encoder, vocabulary, extent, cached, time.perf_counter() - began)


def _measure(parcels: RDD) -> Extent:
    extents = parcels.filter(lambda parcel: parcel[0] == EXTENT).map(lambda parcel: pickle.loads(parcel[2]))
    extent = sum(extents.collect(), Extent())
    if not 0 < extent.clicks < extent.weight:
        raise InputError(
            f"The {extent.rows:,} rows left to train on beside {extent.validation_rows:,} for validation do not "
            "hold both classes. Give more rows, or hold fewer out."
        )
    return extent


def _hold(cleanup: ExitStack, rdd: RDD, level: StorageLevel) -> RDD:
    cleanup.callback(rdd.cleanShuffleDependencies)
    cleanup.callback(rdd.unpersist, blocking=True)
    return rdd.persist(level)


def _renumber(ids: Broadcast, parcels: Iterable[tuple[tuple, bytes]]) -> Iterator[LabelledBlock]:
    index = FeatureIndex(ids.value)
    for _, content in parcels:
        for hashed in pickle.loads(content):
            yield hashed.block.renumber(index.rows_of(np.array(hashed.ids)))
