"""`lsplm train`: one night's run."""

import logging
import time
from datetime import date

from pyspark.sql import SparkSession

from lsplm_spark.core.progress import Progress
from lsplm_spark.core.settings import Settings
from lsplm_spark.spark.optimise.training import Fit, optimise
from lsplm_spark.spark.prepare.columns import plan_columns
from lsplm_spark.spark.prepare.training_set import TrainingSet
from lsplm_spark.workflows.parts.checkpoint import Checkpoints
from lsplm_spark.workflows.parts.config import Config
from lsplm_spark.workflows.parts.console import show_progress
from lsplm_spark.workflows.parts.live import Live
from lsplm_spark.workflows.parts.run import Run, open_run
from lsplm_spark.workflows.publish.publication import Candidate, Result, publish

log = logging.getLogger(__name__)

_BASELINE_ITERATIONS = 30


def train(spark: SparkSession, config: Config, day: date | None = None) -> Result:
    """Train, store and perhaps promote a model."""
    with open_run(spark, config, day) as run:
        settings, parent = config.model, _choose_parent(run)
        with run.prepare(settings, parent.model.encoder if parent else None) as data:
            began, checkpoints = (
                time.perf_counter(),
                Checkpoints(run.store, data, settings, config.training.checkpoint_seconds),
            )
            fit = _optimise(data, settings, parent, checkpoints)
            if parent and parent.run.last_day != run.rows.last_day and fit.solution.best.number == 0:
                log.info("Cold start: the warm start never improved on the live model's validation loss.")
                parent, fit = None, _optimise(data, settings, None, checkpoints)
            seconds, baseline = time.perf_counter() - began, _fit_baseline(run, data, settings)
        result = publish(run, Candidate(fit, baseline, data, parent.version if parent else None, seconds))
        checkpoints.clear()
        return result


def _optimise(data: TrainingSet, settings: Settings, parent: Live | None, checkpoints: Checkpoints) -> Fit:
    origin = parent.version if parent else "cold"
    with show_progress("LS-PLM" if settings.regions > 1 else "Logistic regression", settings.max_iter) as show:

        def watch(progress: Progress) -> None:
            show(progress)
            checkpoints.save_if_due(progress, origin)

        return optimise(data, settings, checkpoints.resume(origin) or (parent.as_parent() if parent else None), watch)


def _choose_parent(run: Run) -> Live | None:
    """The model to start from."""
    config, live = run.config, run.live
    if not (bool(run.rows.days) if config.training.warm_start is None else config.training.warm_start):
        return None
    if live is None:
        log.info("Cold start: no live model was trained on these or earlier days alone.")
        return None
    planned = plan_columns(run.rows.fitting, config.features)
    obstacle = live.obstacle_to_warm_start(planned, config.features.bins, config.model)
    log.info(f"Cold start: {obstacle}." if obstacle else f"Warm start from {live.version}.")
    return None if obstacle else live


def _fit_baseline(run: Run, data: TrainingSet, settings: Settings) -> Fit | None:
    """Logistic regression under the penalties of the model's linear part, for the report."""
    if settings.regions == 1 or run.rows.validation is None or not run.config.training.baseline:
        return None
    linear: dict[str, float] = {"regions": 1, "max_iter": min(settings.max_iter, _BASELINE_ITERATIONS), "patience": 5}
    if settings.shared:
        linear |= {"l1": settings.shared_l1, "l21": 0.0, "l2": settings.shared_l2}
    with show_progress("Baseline", _BASELINE_ITERATIONS) as show:
        return optimise(data, settings.model_copy(update=linear), watch=show)
