"""The estimator."""

from typing import Any

from pyspark.ml import Estimator
from pyspark.ml.util import DefaultParamsReadable, DefaultParamsWritable
from pyspark.sql import DataFrame

from lsplm_spark.ml.fitting import fit_prepared, prepare
from lsplm_spark.ml.model import LSPLMModel
from lsplm_spark.ml.params import LSPLMParams


class LSPLMClassifier(Estimator[LSPLMModel], LSPLMParams, DefaultParamsReadable, DefaultParamsWritable):
    """LS-PLM on raw columns (`commonCols`, `ownCols`) or on a vector (`featuresCol`). See `explainParams()`."""

    def __init__(self, **params: Any) -> None:
        super().__init__()
        self.setParams(**params)

    def _fit(self, dataset: DataFrame) -> LSPLMModel:
        with prepare(self, dataset) as data:
            return fit_prepared(self, data)[0]
