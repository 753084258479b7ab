"""The trained model as a pyspark.ml stage."""

from dataclasses import dataclass
from typing import Any

import pandas as pd
from pyspark.ml import Model
from pyspark.ml.functions import array_to_vector
from pyspark.ml.util import DefaultParamsReader, DefaultParamsWriter, MLReadable, MLReader, MLWritable, MLWriter
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql.utils import is_remote

from lsplm_spark.core.optimiser.progress import Solution
from lsplm_spark.engines.spark.engine import table_of
from lsplm_spark.engines.spark.failures import readable_failures
from lsplm_spark.engines.spark.hadoop import locate
from lsplm_spark.errors import SetupError
from lsplm_spark.ml.params import DATA, FEATURES, SETTINGS, LSPLMParams, optional
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.pipeline.score.recommending import recommend
from lsplm_spark.pipeline.score.scoring import Outputs, refuse_clashes, with_scores
from lsplm_spark.report.notebook import Report, read_page, weights_table
from lsplm_spark.store.versions import open_model

_SCORE = "__lsplm_score"


@dataclass(frozen=True)
class TrainingSummary:
    """How a fit went. The histories start with the starting point."""

    objectiveHistory: list[float]
    validationLossHistory: list[float]  # log loss; empty without validation rows
    totalIterations: int
    bestIteration: int  # whose weights the model has
    passes: int
    stopReason: str

    @classmethod
    def of(cls, solution: Solution) -> "TrainingSummary":
        records = solution.iterations
        losses = [record.validation_logloss for record in records if record.validation_logloss is not None]
        ending = records[-1].number, solution.best.number, solution.passes, str(solution.stop_reason)
        return cls([record.objective for record in records], losses, *ending)


class LSPLMModel(Model, LSPLMParams, MLReadable["LSPLMModel"], MLWritable):
    """Adds `rawPrediction`, `probability` and `prediction`, as Spark's classifiers do.

    `load` takes what `save` wrote, a model store, or one version's folder.
    """

    numClasses = 2

    def __init__(self, artifact: Artifact, summary: TrainingSummary | None = None) -> None:
        super().__init__()
        self._artifact, self._summary = artifact, summary
        self._page: bytes | None = None

    @property
    def hasSummary(self) -> bool:
        return self._summary is not None

    @property
    def summary(self) -> TrainingSummary:
        if self._summary is None:
            raise RuntimeError("A loaded model has no training summary. Read it from the model that `fit` returns.")
        return self._summary

    @property
    def numFeaturesKept(self) -> int:
        return len(self._artifact.ids) - 1

    def weightsTable(self) -> pd.DataFrame:
        """A pandas frame with a row for the intercepts, and one for each feature that was kept."""
        return weights_table(self._artifact)

    def report(self) -> Report:
        """The training report of a model from a store. A notebook displays it."""
        return Report.of(self._page)

    def recommend(
        self,
        users: DataFrame,
        items: DataFrame,
        key: str,
        top: int,
        exclude: str | None = None,
        keep: list[str] | None = None,
    ) -> DataFrame:
        """Each user's best `top` items: the users' columns or those in `keep`, the `key`, `rank` from 1 and `score`.

        `exclude` names the users' array of keys to leave out. Ties go to the smaller key.
        """
        require_classic("Recommending")
        with readable_failures():
            return recommend(table_of(users), table_of(items), self._in_use(), key, top, exclude, keep).frame

    def _in_use(self) -> Artifact:
        return self._artifact if self.getOrDefault("usePosition") else self._artifact.without_position()

    def _transform(self, dataset: DataFrame) -> DataFrame:
        score = F.col(_SCORE)
        logit = F.log(F.greatest(score, F.lit(1e-300))) - F.log(F.greatest(1 - score, F.lit(1e-17)))
        outputs = {
            self.getRawPredictionCol(): array_to_vector(F.array(-logit, logit)),
            self.getProbabilityCol(): array_to_vector(F.array(1 - score, score)),
            self.getPredictionCol(): (score > self.getThreshold()).cast("double"),
        }
        refuse_clashes(dataset.columns, list(outputs))
        added = Outputs(_SCORE, optional(self, "regionCol"))
        scored = with_scores(table_of(dataset), self._in_use(), optional(self, "sessionCol"), added).frame
        return scored.withColumns({name: column for name, column in outputs.items() if name}).drop(_SCORE)

    def write(self) -> MLWriter:
        require_classic("Saving a model")
        return _Writer(self)

    @classmethod
    def read(cls) -> MLReader["LSPLMModel"]:
        require_classic("Loading a model")
        return _Reader()


def require_classic(what: str) -> None:
    if is_remote():
        raise SetupError(
            f"{what} does not work over Spark Connect, which has no RDDs, broadcasts or access to files. "
            "Use spark-submit or a classic SparkSession."
        )


class _Writer(MLWriter):
    def __init__(self, model: LSPLMModel) -> None:
        super().__init__()
        self._model = model

    def saveImpl(self, path: str) -> None:
        DefaultParamsWriter.saveMetadata(self._model, path, self.sc)
        self._model._artifact.save(locate(self.sparkSession, path))


class _Reader(MLReader[LSPLMModel]):
    def load(self, path: str) -> LSPLMModel:
        folder, artifact = open_model(locate(self.sparkSession, path))
        model = LSPLMModel(artifact)
        if (folder / "metadata").exists():
            metadata: dict[str, Any] = DefaultParamsReader.loadMetadata(path, self.sc)
            model._resetUid(metadata["uid"])
            DefaultParamsReader.getAndSetParams(model, metadata)
            return model
        model._page = read_page(folder)
        training = artifact.training
        given = training.run.configuration if training.run else {}
        sections = (SETTINGS, training.settings), (FEATURES, given.get("features", {})), (DATA, given.get("data", {}))
        params = {
            name: values[key] for keys, values in sections for name, key in keys.items() if values.get(key) is not None
        }
        return model.setParams(**{"sessionCol": ""} | params | {"numRegions": artifact.layout.regions})
