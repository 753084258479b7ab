"""Data prepared by the product on Spark, then held in this process, so that many small fits cost no Spark jobs."""

import os
from collections.abc import Sequence
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession
from sklearn.metrics import log_loss, roc_auc_score

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.core.fit import fit
from lsplm_spark.core.objective import Objective, evaluate_blocks
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.solver import Watcher
from lsplm_spark.features.encoder import Encoded
from lsplm_spark.report.findings import IN_USE
from lsplm_spark.spark.evaluate.calibration import levelled
from lsplm_spark.spark.names import LABEL, SESSION
from lsplm_spark.spark.optimise.training import Fit, as_fit
from lsplm_spark.spark.prepare.training_set import TrainingSet
from lsplm_spark.spark.tables.sources import read_source
from lsplm_spark.spark.tables.split import label_rows
from lsplm_spark.workflows.parts.config import Config, load_config
from lsplm_spark.workflows.parts.run import Run, open_run

DATA = Path(os.environ.get("LSPLM_DATA", "data")).absolute()
CONF = Path(__file__).parent.parent / "conf"


@dataclass(frozen=True)
class Problem:
    run: Run
    data: TrainingSet
    blocks: list[LabelledBlock]
    test: pa.RecordBatch

    @property
    def objective(self) -> Objective:
        return partial(evaluate_blocks, self.blocks, size=len(self.data.vocabulary.columns))

    def fit(self, watch: Watcher = lambda _: None, **changes: object) -> Fit:
        settings = Settings(**self.run.config.model.model_dump(exclude_unset=True) | changes)
        found = as_fit(self.data, settings, fit(self.objective, self.data.vocabulary.census, settings, watch=watch))
        if self.run.config.data.keep_negatives < 1:
            return replace(found, model=levelled(found.model, self.run.rows.training))
        return found

    def without_validation(self) -> "Problem":
        return replace(self, blocks=[block for block in self.blocks if not block.validation])

    def encode_test(self) -> Encoded:
        arrays = {name: self.test[name] for name in self.run.config.features.inputs}
        return self.data.encoder.encode_rows(arrays, self.test[SESSION])

    def judge(self, fit: Fit) -> dict[str, float]:
        """On the test rows."""
        found, chosen = fit.model.predict(self.encode_test()), fit.solution.chosen
        in_use = (np.bincount(found.shares.argmax(axis=1)) >= IN_USE * len(self.test)).sum()
        size = {"regions in use": in_use, "features": chosen.features_kept, "weights": chosen.nonzero_weights}
        return self.quality(found.probability) | size

    def quality(self, scores: np.ndarray) -> dict[str, float]:
        y = np.array(self.test[LABEL])
        return {
            "log loss": log_loss(y, scores),
            "AUC": roc_auc_score(y, scores),
            "predicted/observed": scores.sum() / y.sum(),
        }

    def median_of(self, seeds: int, **changes: object) -> dict[str, float]:
        runs = [self.judge(self.fit(seed=seed, **changes)) for seed in range(seeds)]
        medians = {name: float(np.median([run[name] for run in runs])) for name in runs[0]}
        return medians | {"fewest regions in use": min(run["regions in use"] for run in runs)}


def load(spark: SparkSession, config: Config, test: str) -> Problem:
    with (
        open_run(spark, config, None) as run,
        run.prepare(Settings(l1=0, l21=0)) as data,
    ):
        blocks = data.blocks.collect()
    rows = label_rows(read_source(spark, test, config.data).frame, config.data, config.data.classes, test).frame
    return Problem(run, data, blocks, rows.toArrow().combine_chunks().to_batches()[0])


def ranklens(spark: SparkSession, name: str = "ranklens", overrides: Sequence[str] = ()) -> Problem:
    paths = [f"data.train={DATA}/ranklens/train.parquet", f"data.validation={DATA}/ranklens/valid.parquet"]
    return load(spark, load_config(str(CONF / f"{name}.toml"), [*paths, *overrides]), f"{DATA}/ranklens/test.parquet")


def adult(spark: SparkSession) -> Problem:
    return load(
        spark,
        load_config(str(CONF / "adult.toml"), [f"data.train={DATA}/adult/adult.data"]),
        f"{DATA}/adult/adult.test",
    )
