"""The training driver on Spark's blocks, and the model that its weights make."""

from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark import SparkContext

from lsplm_spark import __version__
from lsplm_spark.core.fit import fit
from lsplm_spark.core.problem import Watcher
from lsplm_spark.core.progress import Progress, Solution
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.start import Parent
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.training import LearntPenalties, TrainingRecord
from lsplm_spark.spark.cluster import planned_tasks
from lsplm_spark.spark.optimise.memory import check_memory
from lsplm_spark.spark.optimise.objective import evaluate
from lsplm_spark.spark.prepare.training_set import Needs, TrainingSet


@dataclass(frozen=True)
class Fit:
    settings: Settings
    solution: Solution
    model: Artifact
    baseline: Artifact | None  # logistic regression
    forecast: Artifact | None  # the model before it was finished on the validation rows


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
    columns = list(data.encoder.by_name)
    penalties = [
        LearntPenalties.of(part.best, part.layout, columns) if part else None for part in (solution, solution.baseline)
    ]
    record = TrainingRecord(__version__, settings.model_dump(), penalties[0], penalties[1])
    baseline, forecast = (
        _model(data, part, record, None) if part else None for part in (solution.baseline, solution.forecast)
    )
    return Fit(settings, solution, _model(data, solution, record, data.vocabulary.text), baseline, forecast)


def _model(data: TrainingSet, solution: Solution, record: TrainingRecord, text: pa.Array | None) -> Artifact:
    best, census = solution.best, data.vocabulary.census
    nonzero = best.weights.any(axis=1) | (best.rows == 0)
    rows = best.rows[nonzero]
    columns, names = np.maximum(census.columns[rows] - 1, 0), pa.nulls(len(rows), pa.string())
    if text is not None:
        features = zip(columns[1:].tolist(), text.take(rows[1:]).to_pylist(), strict=True)
        names = pa.array([None, *(data.encoder.feature_name(*feature) for feature in features)], pa.string())
    return Artifact(data.encoder, solution.layout, census.ids[rows], best.weights[nonzero], columns, names, record)
