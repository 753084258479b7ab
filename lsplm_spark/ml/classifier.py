"""The estimator."""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.ml.model import LSPLMModel, TrainingSummary, require_classic
from lsplm_spark.ml.params import LSPLMParams, optional, settings_of, spec_of
from lsplm_spark.spark.failures import readable_failures
from lsplm_spark.spark.names import SESSION, VALIDATION, find
from lsplm_spark.spark.optimise.training import needs_of, optimise
from lsplm_spark.spark.prepare.training_set import TrainingSet, prepare
from lsplm_spark.spark.tables.labels import Classes, read_labels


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
    match_names(spec.inputs, dataset.columns)
    labelled = read_labels(dataset, label, optional(stage, "weightCol"), Classes(), "The training data")
    labelled.require_both_classes("The training data")
    roles = {
        SESSION: (find(dataset, session) if session else F.lit(None)).cast("string"),
        VALIDATION: F.coalesce(find(dataset, flag) if flag else F.lit(None), F.lit(False)),
    }
    needs = needs_of(dataset.sparkSession.sparkContext, settings, bool(spec.position), optional(stage, "numPartitions"))
    with prepare(labelled.frame.withColumns(roles), spec, needs) as data:
        yield data
