"""The estimator's two steps. The commands take them apart, to fit several models on blocks prepared once."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark import __version__
from lsplm_spark.core.progress import Progress, Solution
from lsplm_spark.core.solver import Solver, Watcher
from lsplm_spark.core.start import cold_start
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.ml.model import LSPLMModel, TrainingSummary, require_classic
from lsplm_spark.ml.params import LSPLMParams, optional, settings_of, spec_of
from lsplm_spark.spark.columns import measure_columns, plan_columns
from lsplm_spark.spark.failures import readable_failures
from lsplm_spark.spark.labels import Classes, read_labels
from lsplm_spark.spark.names import LABEL, SESSION, VALIDATION, WEIGHT, find, find_all
from lsplm_spark.spark.training_set import TrainingSet, cache_blocks


@contextmanager
def prepare(stage: LSPLMParams, dataset: DataFrame, encoder: Encoder | None = None) -> Iterator[TrainingSet]:
    """Cache a frame's blocks while the context lasts. An earlier model's `encoder` keeps its bins' meaning."""
    require_classic("Training")
    settings, spec, began = settings_of(stage), spec_of(stage), time.perf_counter()
    label, session, flag = stage.getLabelCol(), optional(stage, "sessionCol"), optional(stage, "validationIndicatorCol")
    if label.lower() in map(str.lower, spec.inputs):
        raise InputError(f'The label "{label}" is listed as a feature. Remove it from the features.')
    if flag and dict(dataset.dtypes)[match_names([flag], dataset.columns)[flag]] != "boolean":
        raise InputError(f'The validation indicator "{flag}" is not boolean. Cast it first.')
    features = find_all(dataset, spec.inputs)
    with readable_failures():
        labelled = read_labels(dataset, label, optional(stage, "weightCol"), Classes(), "The training data")
        labelled.require_both_classes("The training data")
        frame = labelled.frame.select(
            *features,
            LABEL,
            WEIGHT,
            (find(dataset, session) if session else F.lit(None)).cast("string").alias(SESSION),
            F.coalesce(find(dataset, flag) if flag else F.lit(None), F.lit(False)).alias(VALIDATION),
        )
        encoder = encoder or measure_columns(frame.where(~F.col(VALIDATION)), plan_columns(frame, spec), spec.bins)
        with cache_blocks(frame, encoder, spec, settings, optional(stage, "numPartitions"), began) as data:
            yield data


def fit_prepared(
    stage: LSPLMParams, data: TrainingSet, start: Progress | None = None, watch: Watcher = lambda progress: None
) -> tuple[LSPLMModel, Solution]:
    """Optimise from `start`, or from seeded noise."""
    settings, census = settings_of(stage), data.vocabulary.census
    layout = settings.layout(data.encoder.has_position)
    start = start or Progress.at(*cold_start(census, layout, settings.seed))
    solution = Solver(data.objective, census, layout, settings, start).run(watch)
    artifact = data.artifact(layout, solution.best)
    artifact.training.update(package_version=__version__, settings=settings.model_dump())
    model = LSPLMModel(artifact, TrainingSummary.of(solution))
    return stage._copyValues(model), solution
