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
from lsplm_spark.core.objective import evaluate_blocks
from lsplm_spark.core.settings import Settings
from lsplm_spark.features.encoder import Encoded
from lsplm_spark.ml.fitting import prepare
from lsplm_spark.report.findings import IN_USE
from lsplm_spark.spark.names import LABEL, SESSION
from lsplm_spark.spark.sources import read_source
from lsplm_spark.spark.training_set import TrainingSet
from lsplm_spark.workflows.config import Config, load_config
from lsplm_spark.workflows.run import Fit, Run, open_run
from lsplm_spark.workflows.split import label_rows

DATA = Path(os.environ.get("LSPLM_DATA", "data")).absolute()
CONF = Path(__file__).parent.parent / "conf"


@dataclass(frozen=True)
class Problem:
    run: Run
    data: TrainingSet
    blocks: list[LabelledBlock]
    test: pa.RecordBatch

    def fit(self, **changes: object) -> Fit:
        settings = self.run.config.model.model_copy(update=changes)
        return self.run.finish(self.run.fit(self.data, settings, lambda progress: None))

    def without_validation(self) -> "Problem":
        return _on_blocks(self, [block for block in self.blocks if not block.validation])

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
        prepare(run.classifier(Settings(l1=0, l21=0)), run.split.fitting) as data,
    ):
        blocks = data.objective.blocks.collect()
    rows = label_rows(read_source(spark, test, config.data).frame, config.data, config.data.classes, test).frame
    return _on_blocks(Problem(run, data, [], rows.toArrow().combine_chunks().to_batches()[0]), blocks)


def ranklens(spark: SparkSession, name: str = "ranklens", overrides: Sequence[str] = ()) -> Problem:
    paths = [f"data.train={DATA}/ranklens/train.parquet", f"data.validation={DATA}/ranklens/valid.parquet"]
    return load(spark, load_config(str(CONF / f"{name}.toml"), [*paths, *overrides]), f"{DATA}/ranklens/test.parquet")


def adult(spark: SparkSession) -> Problem:
    return load(
        spark,
        load_config(str(CONF / "adult.toml"), [f"data.train={DATA}/adult/adult.data"]),
        f"{DATA}/adult/adult.test",
    )


def _on_blocks(problem: Problem, blocks: list[LabelledBlock]) -> Problem:
    objective = partial(evaluate_blocks, blocks, size=len(problem.data.vocabulary.columns))
    return replace(problem, data=replace(problem.data, objective=objective), blocks=blocks)
