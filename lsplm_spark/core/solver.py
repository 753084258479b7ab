"""The paper's optimiser: orthant-wise L-BFGS under L1 and L2,1, on a working set of rows."""

import time
from collections.abc import Callable
from dataclasses import dataclass, replace

import numpy as np

from lsplm_spark.core.centring import Centring
from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.lbfgs import dot
from lsplm_spark.core.objective import Census, Objective, Query
from lsplm_spark.core.penalty import Penalty
from lsplm_spark.core.progress import Iterate, Iteration, Progress, Solution, StopReason
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.tally import Tally
from lsplm_spark.core.working_set import carry_over, choose_rows, is_review_due

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 20
_REAL_IMPROVEMENT = 1e-4  # the relative fall in validation loss that renews the patience

Watcher = Callable[[Progress], None]


@dataclass(frozen=True)
class Point:
    """Weights on a working set, and what a pass found there."""

    rows: Rows
    weights: Weights
    penalty: Penalty
    gradient: Weights  # of the loss
    objective: float
    training: Tally
    validation: Tally
    full_gradient: Weights | None  # of all rows, where a review was asked for


class Solver:
    """One run. It never learns whether Spark is behind the objective."""

    def __init__(self, objective: Objective, census: Census, layout: Layout, settings: Settings, progress: Progress):
        self._objective, self._census, self._layout, self._settings = objective, census, layout, settings
        self._progress = progress
        self._penalty = Penalty.of(settings, layout, census.roles)
        self._tolerance = settings.tolerance * np.sqrt(census.total_weight)
        self._passes = progress.iterations[-1].passes if progress.iterations else 0
        self._began = time.perf_counter() - (progress.iterations[-1].seconds if progress.iterations else 0)

    def run(self, watch: Watcher) -> Solution:
        """Iterate to a stop. `watch` is called after each iteration."""
        progress = self._progress
        point = self._evaluate(progress.latest.rows, progress.latest.weights, review=not progress.iterations)
        if not progress.iterations:
            point = self._review(point)
            self._record(point)
        while (reason := self._limit_reached()) is None:
            following = self._advance(point)
            if following is None:  # stuck on this working set, but other rows may want to move
                point = self._review(self._evaluate(point.rows, point.weights, review=True))
                progress.history.pairs.clear()
                following = self._advance(point)
            if following is None:
                reason = StopReason.CONVERGED if self._is_stationary(point) else StopReason.LINE_SEARCH_FAILED
                break
            point = self._review(following)
            del following  # it holds the gradient of all rows
            self._record(point)
            watch(progress)
        if reason is StopReason.CONVERGED and not self._has_overfitted():
            progress.best = progress.latest
        elif reason is StopReason.CONVERGED:
            reason = StopReason.EARLY_STOPPED
        return Solution(self._layout, progress.best, progress.iterations, reason, self._passes)

    def _advance(self, point: Point) -> Point | None:
        history, penalty = self._progress.history, point.penalty
        if self._is_stationary(point):
            return None
        gradient = self._centred_gradient(point)
        direction = penalty.steepest_descent(point.weights, gradient)
        diagonal = penalty.inverse_curvature(point.weights, self._census.stiffness[point.rows])
        step = keep_signs_of(direction, history.apply(direction, diagonal))
        penalty.aim_at_zero(step, point.weights, gradient, self._census.curvature[point.rows])
        trial, taken = self._backtrack(point, step, direction)
        if trial is not None:
            change = self._centred_gradient(trial) - gradient + penalty.ridge_gradient(taken)
            history.add(taken, change * (taken != 0))  # weights held at zero say nothing of the curvature
        return trial

    def _backtrack(self, point: Point, step: Weights, direction: Weights) -> tuple[Point | None, Weights]:
        """The first point along the step that is low enough, and the step to it before compensation."""
        review, length = is_review_due(len(self._progress.iterations)), 1.0
        if not self._progress.history.pairs:  # a row's features all move at once, which the diagonal cannot know
            length = min(1.0, 0.05 * point.objective / max(dot(step, direction), 1e-30))
        for _ in range(_MAX_TRIALS):
            weights = point.penalty.project(point.weights, step, length)
            taken = weights - point.weights
            promised = dot(direction, taken)
            if not promised > 0:
                break
            self._centring(point).compensate(weights, taken)
            trial = self._evaluate(point.rows, weights, review)
            gained = point.objective - trial.objective
            if gained >= _SUFFICIENT_DECREASE * promised:
                return trial, taken
            del trial
            length *= min(max(0.1, promised / (2 * (promised - gained))), 0.5)  # a parabola's lowest point
        return None, step

    def _centring(self, point: Point) -> Centring:
        return Centring(self._layout, self._census.means[point.rows])

    def _centred_gradient(self, point: Point) -> Weights:
        by_intercepts = point.gradient[0] + point.penalty.on(point.rows[:1]).ridge_gradient(point.weights[:1])[0]
        return self._centring(point).gradient(point.gradient, by_intercepts)

    def _evaluate(self, rows: Rows, weights: Weights, review: bool) -> Point:
        self._passes += 1
        found, penalty = self._objective(Query(self._layout, rows, weights, review)), self._penalty.on(rows)
        gradient = found.dense_gradient(len(self._census.ids) if review else len(rows))
        objective = found.training.loss + penalty.value(weights)
        own, full = (gradient[rows], gradient) if review else (gradient, None)
        return Point(rows, weights, penalty, own, objective, found.training, found.validation, full)

    def _review(self, point: Point) -> Point:
        """Move to a new working set, if the point has the gradient of all rows."""
        if point.full_gradient is None:
            return point
        rows = choose_rows(point.rows, point.weights, point.full_gradient, self._penalty)
        self._progress.history.rewrite(lambda vector: carry_over(vector, point.rows, rows))
        weights, gradient = carry_over(point.weights, point.rows, rows), point.full_gradient[rows]
        penalty = self._penalty.on(rows)
        return replace(point, rows=rows, weights=weights, penalty=penalty, gradient=gradient, full_gradient=None)

    def _record(self, point: Point) -> None:
        progress, nonzero = self._progress, point.weights[1:] != 0
        number, seconds = len(progress.iterations), time.perf_counter() - self._began
        quality = point.training.logloss, point.training.auc, point.validation.logloss, point.validation.auc
        size = int(np.count_nonzero(nonzero.any(axis=1))), int(np.count_nonzero(nonzero))
        progress.iterations.append(Iteration(number, self._passes, seconds, point.objective, *quality, *size))
        progress.latest = Iterate(number, point.rows, point.weights, point.validation.loss)
        if number == 0 or point.validation.loss <= progress.best.validation_loss:
            progress.best = progress.latest

    def _is_stationary(self, point: Point) -> bool:
        direction = point.penalty.steepest_descent(point.weights, point.gradient)
        return bool(max(direction.max(), -direction.min()) <= self._tolerance)

    def _has_overfitted(self) -> bool:
        return self._progress.latest.validation_loss * (1 - _REAL_IMPROVEMENT) > self._progress.best.validation_loss

    def _limit_reached(self) -> StopReason | None:
        settings, iterations = self._settings, self._progress.iterations
        losses = [record.validation_logloss for record in iterations if record.validation_logloss is not None]
        earlier, recent = losses[: -settings.patience], losses[-settings.patience :]
        if earlier and min(recent) > min(earlier) * (1 - _REAL_IMPROVEMENT):
            return StopReason.EARLY_STOPPED
        if iterations[-1].number >= settings.max_iter:
            return StopReason.ITERATION_LIMIT
        if settings.max_minutes and iterations[-1].seconds >= 60 * settings.max_minutes:
            return StopReason.TIME_LIMIT
        return None


def keep_signs_of(direction: Weights, step: Weights) -> Weights:
    """Zero, in place, every entry of the step whose sign differs from the direction's."""
    step *= step * direction > 0
    return step
