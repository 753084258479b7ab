"""What `train` and `tune` have in common before the first pass."""

from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass, replace
from datetime import date

from pyspark.sql import SparkSession

from lsplm_spark.artifact import Artifact
from lsplm_spark.core.progress import Progress, Solution
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.solver import Watcher
from lsplm_spark.errors import InputError
from lsplm_spark.ml.classifier import LSPLMClassifier
from lsplm_spark.ml.fitting import fit_prepared
from lsplm_spark.ml.model import artifact_of
from lsplm_spark.ml.params import param_values
from lsplm_spark.spark.calibration import levelled
from lsplm_spark.spark.days import Window
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.names import LABEL, SESSION, VALIDATION, WEIGHT
from lsplm_spark.spark.sources import read_source
from lsplm_spark.spark.training_set import TrainingSet
from lsplm_spark.store import Store
from lsplm_spark.workflows.config import Config
from lsplm_spark.workflows.incumbent import Incumbent, find_incumbent
from lsplm_spark.workflows.split import Split, split_rows


@dataclass(frozen=True)
class Fit:
    settings: Settings
    model: Artifact
    solution: Solution


@dataclass(frozen=True)
class Run:
    split: Split
    days: list[str]  # none for data without a date column
    store: Store
    incumbent: Incumbent | None

    @property
    def config(self) -> Config:
        return self.split.config

    @property
    def last_day(self) -> str | None:
        return self.days[-1] if self.days else None

    def classifier(self, settings: Settings) -> LSPLMClassifier:
        return LSPLMClassifier(
            **param_values(settings, self.config.features),
            labelCol=LABEL,
            weightCol=WEIGHT,
            sessionCol=SESSION,
            validationIndicatorCol=VALIDATION,
            numPartitions=self.config.training.partitions,
        )

    def fit(self, data: TrainingSet, settings: Settings, watch: Watcher, start: Progress | None = None) -> Fit:
        model, solution = fit_prepared(self.classifier(settings), data, start, watch)
        return Fit(settings, artifact_of(model), solution)

    def finish(self, fit: Fit) -> Fit:
        """The fit as it is published. After sampled negatives, that takes a scan of all training rows."""
        if self.config.data.keep_negatives == 1:
            return fit
        return replace(fit, model=levelled(fit.model, self.split.training))


@contextmanager
def open_run(spark: SparkSession, config: Config, day: date | None) -> Iterator[Run]:
    data, store = config.data, Store(locate(spark, config.output.models))
    if day and not data.date:
        raise InputError("--date needs data.date, the name of the date column. Set it, or leave out --date.")
    if store.root.exists() and not store.root.is_folder():
        raise InputError(f"output.models: {store.root} is a file. Name a folder.")
    source = read_source(spark, data.train, data, Window(data.date, day, data.window_days) if data.date else None)
    days = source.window.days() if source.window else []
    incumbent = find_incumbent(store, days[-1] if days else None)
    carried = [column.name for column in incumbent.model.encoder.inputs] if incumbent else []
    with ExitStack() as cleanup:
        yield Run(split_rows(source, config, carried, cleanup), days, store, incumbent)
