"""The estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.core.settings import STEERING_SHARE
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.plan import Hints
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.working_columns import DRAW, LABEL, PART, SESSION, STOPPING, TRAINING, USER, WEIGHT
from lsplm_spark.ml.model import LSPLMModel, TrainingSummary, require_classic
from lsplm_spark.ml.params import LSPLMParams, optional, settings_of, spec_of
from lsplm_spark.spark.failures import readable_failures
from lsplm_spark.spark.names import find, find_all, hash_of, require_keys, with_fields
from lsplm_spark.spark.optimise.training import needs_of, optimise
from lsplm_spark.spark.prepare.training_set import TrainingSet, prepare
from lsplm_spark.spark.tables.holdout import (
    is_shuffled,
    shuffle_tasks,
    with_quick_draw,
    with_row_draw,
    with_session_draw,
)
from lsplm_spark.spark.tables.kinds import planner_of
from lsplm_spark.spark.tables.labels import Classes, read_labels
from lsplm_spark.spark.tables.split import Rows
from lsplm_spark.spark.tables.survey import survey


class LSPLMClassifier(Estimator[LSPLMModel], LSPLMParams, DefaultParamsReadable, DefaultParamsWritable):
    """LS-PLM on raw columns (`commonCols`, `ownCols`) or on a vector (`featuresCol`). See `explainParams()`."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> LSPLMModel:
        require_classic("Training")
        with readable_failures(), prepare_dataset(self, dataset) as data:
            fit = optimise(data, settings_of(self))
        return self._copyValues(LSPLMModel(fit.model, TrainingSummary.of(fit.solution)))


@contextmanager
def prepare_dataset(stage: LSPLMParams, dataset: DataFrame) -> Iterator[TrainingSet]:
    settings, spec = settings_of(stage), spec_of(stage)
    label, session, flag = stage.getLabelCol(), optional(stage, "sessionCol"), optional(stage, "validationIndicatorCol")
    if label.lower() in map(str.lower, spec.inputs):
        raise InputError(f'The label "{label}" is listed as a feature. Remove it from the features.')
    if flag and dict(dataset.dtypes)[match_names([flag], dataset.columns)[flag]] != "boolean":
        raise InputError(f'The validation indicator "{flag}" is not boolean. Cast it first.')
    require_keys(dataset, spec.inputs)
    dataset = with_fields(dataset, [*spec.inputs, label, session])
    features, planner = find_all(dataset, spec.inputs), planner_of(dataset, spec, Hints())
    frame = dataset.withColumn(SESSION, (find(dataset, session) if session else F.lit(None)).cast("string"))

    def take_survey(frame: DataFrame, roles: dict[str, Column]) -> Survey:
        return survey(frame, roles | {"session": hash_of(F.col(SESSION))}, planner.to_survey)

    labelled = read_labels(frame, label, optional(stage, "weightCol"), Classes(), "The training data", take_survey)
    labelled.require_both_classes("The training data")
    finish = settings.automatic and (not flag or dataset.where(find(dataset, flag)).isEmpty())
    held = find(dataset, flag) if flag and not finish else F.col(DRAW) < STEERING_SHARE * finish
    part, user = F.when(held, STOPPING).otherwise(TRAINING).alias(PART), F.lit(None).cast("string").alias(USER)
    planned, names = (
        planner.plan(labelled.survey),
        list(match_names(spec.inputs, dataset.columns).values()),
    )
    if in_fixed_order := not is_shuffled(dataset):
        drawn = with_quick_draw(labelled.frame)
    elif session or not finish:
        drawn = with_session_draw(labelled.frame, names)
    else:
        drawn, in_fixed_order = with_row_draw(labelled.frame, names, shuffle_tasks(dataset, labelled.survey)), True
    frame = drawn.select(*features, LABEL, WEIGHT, SESSION, user, DRAW, part)
    needs = needs_of(
        dataset.sparkSession.sparkContext,
        settings,
        bool(spec.position),
        labelled.survey.rows,
        optional(stage, "numPartitions"),
    )
    with prepare(Rows(frame, spec, planned, labelled.survey, finish, in_fixed_order), needs) as data:
        yield data
