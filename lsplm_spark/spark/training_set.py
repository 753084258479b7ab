"""A table prepared for training: cached blocks, and the features that they index."""

import logging
import pickle
import time
from collections.abc import Iterable, Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark import RDD, Broadcast, StorageLevel
from pyspark.sql import DataFrame

from lsplm_spark.artifact import Artifact
from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.core.layout import Layout
from lsplm_spark.core.progress import Iterate
from lsplm_spark.core.settings import Settings
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.grouping import group_sessions
from lsplm_spark.spark.hashing import BLOCKS, COUNTS, EXTENT, Extent, deliver, hash_rows
from lsplm_spark.spark.memory import check_memory
from lsplm_spark.spark.objective import DistributedObjective
from lsplm_spark.spark.vocabulary import Vocabulary, choose_features

log = logging.getLogger(__name__)

# PySpark's own MEMORY_AND_DISK is serialised and compressed, which every pass would pay to undo.
_CACHE = StorageLevel(useDisk=True, useMemory=True, useOffHeap=False, deserialized=True)


@dataclass(frozen=True)
class TrainingSet:
    encoder: Encoder
    vocabulary: Vocabulary
    extent: Extent
    objective: DistributedObjective
    keep_names: bool
    seconds: float  # that preparing it took

    def artifact(self, layout: Layout, iterate: Iterate) -> Artifact:
        """The model that these weights make."""
        nonzero = iterate.weights.any(axis=1) | (iterate.rows == 0)
        rows, vocabulary = iterate.rows[nonzero], self.vocabulary
        columns, names = vocabulary.columns[rows], pa.nulls(len(rows), pa.string())
        if self.keep_names:
            features = zip(columns[1:].tolist(), vocabulary.text.take(rows[1:]).to_pylist(), strict=True)
            names = pa.array([None, *(self.encoder.feature_name(*feature) for feature in features)], pa.string())
        return Artifact(self.encoder, layout, vocabulary.census.ids[rows], iterate.weights[nonzero], columns, names)


@contextmanager
def cache_blocks(
    frame: DataFrame, encoder: Encoder, spec: FeatureSpec, settings: Settings, partitions: int | None, began: float
) -> Iterator[TrainingSet]:
    """Prepare a frame of the encoder's inputs, LABEL, WEIGHT, SESSION and VALIDATION, and release it all at the end.

    The result serves any settings whose penalties are no weaker, and whose model is no wider, than `settings`.
    """
    context = frame.sparkSession.sparkContext
    partitions = partitions or max(context.defaultParallelism // int(context.getConf().get("spark.task.cpus", "1")), 1)
    with ExitStack() as cleanup:
        parcels = hash_rows(group_sessions(frame) if spec.common else frame, encoder, partitions)
        _hold(cleanup, parcels, StorageLevel.DISK_ONLY)
        extent = _measure(parcels)
        counts, blocks = (deliver(parcels, kind, partitions) for kind in (COUNTS, BLOCKS))
        cleanup.callback(counts.cleanShuffleDependencies)
        approve = partial(check_memory, context, settings.layout(encoder.has_position), partitions)
        vocabulary = choose_features(counts, extent, encoder, spec, settings.screening_mass, approve)
        ids = context.broadcast(vocabulary.census.ids)
        cleanup.callback(ids.destroy)  # not sooner: a lost executor's blocks are built again from it
        cached = _hold(cleanup, blocks.mapPartitions(partial(_renumber, ids)), _CACHE)
        cached.count()
        parcels.unpersist()
        log.info(
            "Prepared %s training rows (%.1f a group) and %s for validation; %s of %s features can matter.",
            f"{extent.rows:,}",
            extent.rows / extent.groups,
            *(f"{number:,}" for number in (extent.validation_rows, len(vocabulary.columns) - 1, vocabulary.seen)),
        )
        objective = DistributedObjective(cached, vocabulary.census)
        yield TrainingSet(encoder, vocabulary, extent, objective, spec.keep_names, time.perf_counter() - began)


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
