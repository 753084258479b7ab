"""`lsplm tune`: many settings on blocks prepared once, chosen by validation loss."""

import logging
import time
from datetime import date
from typing import Any

import optuna
from pyspark.sql import SparkSession

from lsplm_spark.core.progress import Progress
from lsplm_spark.core.settings import Settings
from lsplm_spark.errors import InputError
from lsplm_spark.spark.optimise.training import Fit, as_fit, optimise
from lsplm_spark.spark.prepare.training_set import TrainingSet
from lsplm_spark.workflows.parts.config import Config
from lsplm_spark.workflows.parts.run import Run, open_run
from lsplm_spark.workflows.publish.publication import Candidate, Result, publish

log = logging.getLogger(__name__)

REGIONS = [2, 4, 6, 12, 24]
_WEAKEST = 0.01  # a drawn L1 or L2 below twice this means none
_GRACE = 25  # iterations before a trial can be cut short


def tune(spark: SparkSession, config: Config, day: date | None = None) -> Result:
    """Publish the best of the search."""
    deadline = time.monotonic() + 60 * config.tune.minutes
    with open_run(spark, config, day) as run:
        if run.rows.validation is None:
            raise InputError("Tuning needs validation rows. Set data.validation, or data.holdout above 0.")
        widest = Settings(regions=max(*REGIONS, config.model.regions), l1=0, l21=0, shared=True)
        with run.prepare(widest) as data:
            search = _Search(run, data, deadline)
            began = time.perf_counter()
            linear = search.logistic_regression()
            winner = min(linear, search.mixture(linear.settings) or linear, key=_loss)
        return publish(run, Candidate(winner, linear, data, None, time.perf_counter() - began, search.trials))


def _loss(fit: Fit) -> float:
    assert fit.solution.chosen.validation_logloss is not None
    return fit.solution.chosen.validation_logloss


class _Search:
    def __init__(self, run: Run, data: TrainingSet, deadline: float) -> None:
        self._data, self._deadline = data, deadline
        self._base, self._budget = run.config.model, run.config.tune.trials
        self.trials: list[dict[str, Any]] = []

    def logistic_regression(self) -> Fit:
        """Walk the ridge path, then the L1 path, each until the loss rises. It gets a third of the trials at most."""

        def fit(l1: float, l2: float) -> Fit:
            return self._fit({"regions": 1, "l1": l1, "l21": 0.0, "l2": l2, "shared": False})

        fits = {(0.0, 10.0): fit(0.0, 10.0)}
        for key, start, factors in (("l2", 10.0, (3.0, 1 / 3, 3**0.5, 3**-0.5)), ("l1", 3.0, (3.0, 1 / 3))):
            best = start
            for factor in (1.0, *factors):
                while self._may_go_on(self._budget // 3):
                    strength = round(best * factor, 3)
                    point, before = (((0.0, value) if key == "l2" else (value, 0.0)) for value in (strength, best))
                    if point in fits:
                        break
                    fits[point] = fit(*point)
                    if _loss(fits[point]) >= _loss(fits[before]):
                        break
                    best = strength
        return min(fits.values(), key=_loss)

    def mixture(self, linear: Settings) -> Fit | None:
        """Optuna's search, which starts from the configured settings and from the best linear model's penalties."""
        optuna.logging.set_verbosity(optuna.logging.ERROR)
        sampler = optuna.samplers.TPESampler(seed=self._base.seed % 2**32, n_startup_trials=6, multivariate=True)
        study = optuna.create_study(sampler=sampler, pruner=optuna.pruners.MedianPruner(4, _GRACE, 5))
        ridge = max(linear.l2, 1.0)
        around_linear = {"shared": True, "shared_l1": max(linear.l1, _WEAKEST), "shared_l2": 1.5 * ridge}
        for first in (
            {"regions": 4, "l1": _WEAKEST, "l21": _WEAKEST, "l2": ridge / 2, "shared": False},
            {"regions": 12, "l1": 0.3, "l21": 0.3, "l2": ridge / 4, "shared": False},
            {"regions": 4, "l1": _WEAKEST, "l21": 0.3, "l2": 2 * ridge, **around_linear},
            {"regions": 12, "l1": 3.0, "l21": 3.0, "l2": _WEAKEST, "shared": False},
        ):
            study.enqueue_trial(first)
        best = self._fit({}) if self._base.regions > 1 and self._may_go_on(self._budget) else None
        while self._may_go_on(self._budget):
            trial = study.ask()
            try:
                fit = self._fit(_draw(trial, ridge), trial)
            except optuna.TrialPruned:
                study.tell(trial, state=optuna.trial.TrialState.PRUNED)
                continue
            study.tell(trial, _loss(fit))
            best = min(best or fit, fit, key=_loss)
        return best

    def _may_go_on(self, trials: int) -> bool:
        return len(self.trials) < trials and time.monotonic() < self._deadline

    def _fit(self, changes: dict[str, Any], trial: optuna.Trial | None = None) -> Fit:
        settings = self._base.model_copy(update=changes)
        record = {**{key: getattr(settings, key) for key in tuned_keys(settings)}, "logloss": None}
        self.trials.append(record)
        shown = ", ".join(f"{key} = {record[key]}" for key in tuned_keys(settings))

        def watch(progress: Progress) -> None:
            if trial is not None:
                trial.report(progress.best.validation_loss, progress.latest.number)
                if trial.should_prune() or time.monotonic() > self._deadline:
                    log.info("Trial %d (%s): cut short", len(self.trials), shown)
                    raise optuna.TrialPruned

        minutes = min(max(self._deadline - time.monotonic(), 1) / 60, settings.max_minutes or float("inf"))
        fit = optimise(self._data, settings.model_copy(update={"max_minutes": minutes}), watch=watch)
        record["logloss"] = _loss(fit)
        log.info("Trial %d (%s): validation loss %.5f", len(self.trials), shown, _loss(fit))
        return as_fit(self._data, settings, fit.solution)


def _draw(trial: optuna.Trial, ridge: float) -> dict[str, Any]:
    def strength(name: str, highest: float) -> float:
        drawn = trial.suggest_float(name, _WEAKEST, highest, log=True)
        return float(f"{drawn:.2g}") if drawn >= 2 * _WEAKEST else 0.0

    drawn = {
        "regions": trial.suggest_categorical("regions", REGIONS),
        "l1": strength("l1", 30),
        "l21": strength("l21", 30),
    }
    drawn |= {"l2": strength("l2", 10 * ridge), "shared": trial.suggest_categorical("shared", [True, False])}
    if drawn["shared"]:
        drawn["shared_l1"] = strength("shared_l1", 100)
        drawn["shared_l2"] = float(f"{trial.suggest_float('shared_l2', ridge / 2, 5 * ridge, log=True):.2g}")
    return drawn


def tuned_keys(settings: Settings) -> list[str]:
    return ["regions", "l1", "l21", "l2", "shared", *(["shared_l1", "shared_l2"] if settings.shared else [])]
