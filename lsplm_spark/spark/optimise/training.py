"""The training driver on Spark's blocks, and the model that its weights make."""

from functools import partial

import numpy as np
from pyspark import SparkContext

from lsplm_spark.core.fit import fit
from lsplm_spark.core.problem import Watcher
from lsplm_spark.core.progress import Progress, Solution
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.start import Parent
from lsplm_spark.model.fitted import Fit
from lsplm_spark.spark.cluster import planned_tasks
from lsplm_spark.spark.optimise.memory import check_memory
from lsplm_spark.spark.optimise.objective import evaluate
from lsplm_spark.spark.prepare.training_set import Needs, TrainingSet


def needs_of(context: SparkContext, settings: Settings, position: bool, rows: int, partitions: int | None) -> Needs:
    """Blocks prepared for these settings also serve any with stronger penalties or fewer regions."""
    partitions = partitions or planned_tasks(context.getConf(), context.defaultParallelism, rows)
    return Needs(
        partitions,
        None if settings.automatic else settings.screening_mass,
        partial(check_memory, context, settings.layout(position), partitions),
    )


def optimise(
    data: TrainingSet,
    settings: Settings,
    parent: Parent | None = None,
    checkpoint: Progress | None = None,
    watch: Watcher = lambda _: None,
) -> Fit:
    for known in (checkpoint, parent):  # a checkpoint's rows stand for its features in their order
        if known and known.ids is not None:
            data.admit(known.ids)
    census = data.vocabulary.census
    if (
        checkpoint
        and checkpoint.ids is not None
        and not np.array_equal(checkpoint.ids, census.ids[: len(checkpoint.ids)])
    ):
        checkpoint = None
    return as_fit(data, settings, fit(partial(evaluate, data), census, settings, parent, checkpoint, watch))


def as_fit(data: TrainingSet, settings: Settings, solution: Solution) -> Fit:
    return Fit.of(data.encoder, data.vocabulary.census, data.vocabulary.text, settings, solution)
