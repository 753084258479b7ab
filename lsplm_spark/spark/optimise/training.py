"""The training driver on Spark's blocks, and the model that its weights make."""

from dataclasses import dataclass
from functools import partial

import pyarrow as pa
from pyspark import SparkContext

from lsplm_spark import __version__
from lsplm_spark.core.fit import Start, fit
from lsplm_spark.core.progress import Solution
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.solver import Watcher
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.training import TrainingRecord
from lsplm_spark.spark.optimise.memory import check_memory
from lsplm_spark.spark.optimise.objective import DistributedObjective
from lsplm_spark.spark.prepare.training_set import Needs, TrainingSet


@dataclass(frozen=True)
class Fit:
    settings: Settings
    model: Artifact
    solution: Solution


def needs_of(context: SparkContext, settings: Settings, position: bool, partitions: int | None) -> Needs:
    """Blocks prepared for these settings also serve any with stronger penalties or fewer regions."""
    partitions = partitions or max(context.defaultParallelism // int(context.getConf().get("spark.task.cpus", "1")), 1)
    return Needs(
        partitions, settings.screening_mass, partial(check_memory, context, settings.layout(position), partitions)
    )


def optimise(data: TrainingSet, settings: Settings, start: Start = None, watch: Watcher = lambda _: None) -> Fit:
    census = data.vocabulary.census
    return as_fit(data, settings, fit(DistributedObjective(data.blocks, census), census, settings, start, watch))


def as_fit(data: TrainingSet, settings: Settings, solution: Solution) -> Fit:
    best, vocabulary = solution.best, data.vocabulary
    nonzero = best.weights.any(axis=1) | (best.rows == 0)
    rows = best.rows[nonzero]
    columns, names = vocabulary.columns[rows], pa.nulls(len(rows), pa.string())
    if vocabulary.text is not None:
        features = zip(columns[1:].tolist(), vocabulary.text.take(rows[1:]).to_pylist(), strict=True)
        names = pa.array([None, *(data.encoder.feature_name(*feature) for feature in features)], pa.string())
    ids, record = vocabulary.census.ids[rows], TrainingRecord(__version__, settings.model_dump())
    model = Artifact(data.encoder, solution.layout, ids, best.weights[nonzero], columns, names, record)
    return Fit(settings, model, solution)
