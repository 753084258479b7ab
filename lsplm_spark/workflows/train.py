"""`lsplm train`: one night's run."""

import logging
import time
from datetime import date
from typing import Any

from pyspark.sql import SparkSession

from lsplm_spark.core.progress import Progress
from lsplm_spark.core.settings import Settings
from lsplm_spark.ml.fitting import prepare
from lsplm_spark.spark.columns import plan_columns
from lsplm_spark.spark.training_set import TrainingSet
from lsplm_spark.workflows.checkpoint import Checkpoints
from lsplm_spark.workflows.config import Config
from lsplm_spark.workflows.console import show_progress
from lsplm_spark.workflows.incumbent import Incumbent
from lsplm_spark.workflows.publish import Candidate, publish
from lsplm_spark.workflows.run import Fit, Run, open_run

log = logging.getLogger(__name__)

_BASELINE_ITERATIONS = 30


def train(spark: SparkSession, config: Config, day: date | None = None) -> dict[str, Any]:
    """Train, store and perhaps promote a model. Returns what `result.json` holds."""
    with open_run(spark, config, day) as run:
        settings, parent = config.model, _choose_parent(run)
        with prepare(run.classifier(settings), run.split.fitting, parent.model.encoder if parent else None) as data:
            began = time.perf_counter()
            fit = _optimise(run, data, parent)
            if parent and parent.last_day != run.last_day and fit.solution.best.number == 0:
                log.info("Cold start: the warm start never improved on the live model's validation loss.")
                parent, fit = None, _optimise(run, data, None)
            seconds, baseline = time.perf_counter() - began, _fit_baseline(run, data, settings)
        result = publish(run, Candidate(fit, baseline, data, parent.version if parent else None, seconds))
        _checkpoints(run, data).clear()
        return result


def _optimise(run: Run, data: TrainingSet, parent: Incumbent | None) -> Fit:
    settings, checkpoints = run.config.model, _checkpoints(run, data)
    origin = parent.version if parent else "cold"
    start = checkpoints.resume(origin) or (parent.start(data.vocabulary.census, settings.seed) if parent else None)
    with show_progress("LS-PLM" if settings.regions > 1 else "Logistic regression", settings.max_iter) as show:

        def watch(progress: Progress) -> None:
            show(progress)
            checkpoints.save_if_due(progress, origin)

        return run.fit(data, settings, watch, start)


def _checkpoints(run: Run, data: TrainingSet) -> Checkpoints:
    return Checkpoints(run.store, data, run.config.model, run.config.training.checkpoint_seconds)


def _choose_parent(run: Run) -> Incumbent | None:
    """The model to start from."""
    config, incumbent = run.config, run.incumbent
    if not (bool(run.days) if config.training.warm_start is None else config.training.warm_start):
        return None
    if incumbent is None:
        log.info("Cold start: no live model was trained on these or earlier days alone.")
        return None
    obstacle = incumbent.obstacle_to_warm_start(plan_columns(run.split.fitting, config.features), config.model)
    if incumbent.model.training["configuration"]["features"]["bins"] != config.features.bins:
        obstacle = "features.bins changed"
    log.info(f"Cold start: {obstacle}." if obstacle else f"Warm start from {incumbent.version}.")
    return None if obstacle else incumbent


def _fit_baseline(run: Run, data: TrainingSet, settings: Settings) -> Fit | None:
    """Logistic regression under the penalties of the model's linear part, for the report."""
    if settings.regions == 1 or run.split.held_out is None or not run.config.training.baseline:
        return None
    linear: dict[str, float] = {"regions": 1, "max_iter": min(settings.max_iter, _BASELINE_ITERATIONS), "patience": 5}
    if settings.shared:
        linear |= {"l1": settings.shared_l1, "l21": 0.0, "l2": settings.shared_l2}
    with show_progress("Baseline", _BASELINE_ITERATIONS) as show:
        return run.fit(data, settings.model_copy(update=linear), show)
