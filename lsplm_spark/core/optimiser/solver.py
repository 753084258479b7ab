"""The paper's optimiser: orthant-wise L-BFGS under L1 and L2,1, on a working set of rows."""

from dataclasses import dataclass, replace

import numpy as np

from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Rows, Weights
from lsplm_spark.core.optimiser.budget import within_budget
from lsplm_spark.core.optimiser.centring import Centring
from lsplm_spark.core.optimiser.lbfgs import dot
from lsplm_spark.core.optimiser.objective import Query
from lsplm_spark.core.optimiser.penalty import Penalty
from lsplm_spark.core.optimiser.problem import Problem
from lsplm_spark.core.optimiser.progress import Iterate, Solution, StopReason
from lsplm_spark.core.optimiser.rounds import observe
from lsplm_spark.core.optimiser.steering import steer, without_useless_columns
from lsplm_spark.core.optimiser.strengths import PROHIBITIVE
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.optimiser.working_set import (
    MIN_NEWCOMERS,
    Admission,
    carry_over,
    choose_rows,
    is_full_review_due,
    is_review_due,
)

_SUFFICIENT_DECREASE = 1e-4
_MAX_TRIALS = 20
_REAL_IMPROVEMENT = 1e-4  # the relative fall in validation loss that renews the patience
_WORTHWHILE = 2e-4  # the same under learnt penalties, whose own movement always finds a little more
_NOISE = 2.0  # under learnt penalties, an earlier iterate must be better by this many nats to be preferred
_SETTLED = 3e-3  # a relative change of the training loss over the patience
_ADJUST_EVERY = 3  # iterations between two moves of the penalties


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
    slope: Weights | None  # of the validation loss, where the penalties are to move


class Solver:
    """One run. It never learns whether Spark is behind the objective."""

    def __init__(self, problem: Problem) -> None:
        self._problem, self._progress = problem, problem.progress
        self._layout, self._settings = problem.layout, problem.settings
        self._first = problem.progress.handed_over or 0
        self._strengths, self._extra = problem.progress.latest.strengths, problem.progress.latest.extra_l21
        self._penalty = problem.penalty(self._strengths).sparser(self._extra, self._layout)
        self._tolerance = self._settings.tolerance * np.sqrt(self._vocabulary.total_weight)

    @property
    def _vocabulary(self) -> Vocabulary:
        return self._problem.vocabulary

    @property
    def _is_review_due(self) -> bool:
        if self._settings.max_kept:
            return self._iteration % _ADJUST_EVERY == 1
        return is_review_due(self._iteration, bool(self._first))

    @property
    def _is_full_review_due(self) -> bool:
        if not (self._vocabulary.partial and self._is_review_due):
            return False
        return bool(self._settings.max_kept) or is_full_review_due(self._iteration, bool(self._first))

    @property
    def _iteration(self) -> int:
        """The number of the one that is under way, counted from the end of the rounds."""
        return len(self._progress.iterations) - self._first

    def run(self) -> Solution:
        """Iterate to a stop."""
        progress = self._progress
        point = self._evaluate(progress.latest.rows, progress.latest.weights, review=not self._iteration)
        if not self._iteration:
            point = self._review(point)
            self._record(point)
        while (reason := self._limit_reached()) is None:
            following = self._advance(point)
            if following is None:  # stuck on this working set, but other rows may want to move
                point = self._review(self._evaluate(point.rows, point.weights, review=True, full=True))
                progress.history.pairs.clear()
                following = self._advance(point)
            if following is None:
                reason = StopReason.CONVERGED if self._is_stationary(point) else StopReason.LINE_SEARCH_FAILED
                break
            if self._is_full_review_due:  # too dear to spend on a trial that may be rejected
                following = self._evaluate(following.rows, following.weights, review=True)
            point = self._review(self._steer(following))
            del following  # it holds the gradient of all rows
            self._record(point)
            self._problem.watch(progress)
        if reason is StopReason.CONVERGED and not self._has_overfitted():
            progress.best = progress.latest
        elif reason is StopReason.CONVERGED:
            reason = StopReason.EARLY_STOPPED
        return Solution(self._layout, progress.best, progress.iterations, reason, progress.passes)

    def _advance(self, point: Point) -> Point | None:
        history, penalty = self._progress.history, point.penalty
        if self._is_stationary(point):
            return None
        gradient = self._centred_gradient(point)
        direction = penalty.steepest_descent(point.weights, gradient)
        diagonal = penalty.inverse_curvature(point.weights, self._vocabulary.stiffness[point.rows])
        step = keep_signs_of(direction, history.apply(direction, diagonal))
        penalty.aim_at_zero(step, point.weights, gradient, self._vocabulary.curvature[point.rows])
        trial, taken = self._backtrack(point, step, direction)
        if trial is not None:
            change = self._centred_gradient(trial) - gradient + penalty.ridge_gradient(taken)
            history.add(taken, change * (taken != 0))  # weights held at zero say nothing of the curvature
        return trial

    def _backtrack(self, point: Point, step: Weights, direction: Weights) -> tuple[Point | None, Weights]:
        """The first point along the step that is low enough, and the step to it before compensation."""
        review = self._is_review_due and not self._is_full_review_due
        length = 1.0
        # Not with a review: together they would double the peak of memory.
        steering = self._problem.steered and self._iteration % _ADJUST_EVERY == 0 and not self._is_review_due
        if not self._progress.history.pairs:  # a row's features all move at once, which the diagonal cannot know
            hoped = 5e-4 if self._first else 0.05  # the rounds leave less to gain
            length = min(1.0, hoped * point.objective / max(dot(step, direction), 1e-30))
        for _ in range(_MAX_TRIALS):
            weights = point.penalty.project(point.weights, step, length)
            taken = weights - point.weights
            promised = dot(direction, taken)
            if not promised > 0:
                break
            self._centring(point).compensate(weights, taken)
            trial = self._evaluate(point.rows, weights, review, steering)
            gained = point.objective - trial.objective
            if gained >= _SUFFICIENT_DECREASE * promised:
                return trial, taken
            del trial
            length *= min(max(0.1, promised / (2 * (promised - gained))), 0.5)  # a parabola's lowest point
        return None, step

    def _centring(self, point: Point) -> Centring:
        return Centring(self._layout, self._vocabulary.means[point.rows])

    def _centred_gradient(self, point: Point) -> Weights:
        by_intercepts = point.gradient[0] + point.penalty.on(point.rows[:1]).ridge_gradient(point.weights[:1])[0]
        return self._centring(point).gradient(point.gradient, by_intercepts)

    def _evaluate(
        self, rows: Rows, weights: Weights, review: bool, steering: bool = False, full: bool = False
    ) -> Point:
        admission = (
            self._admission(weights, full or self._is_full_review_due) if review and self._vocabulary.partial else None
        )
        found = self._problem.evaluate(Query(self._layout, rows, weights, review, steering, admission=admission))
        if found.vocabulary:
            self._penalty = self._problem.penalty(self._strengths).sparser(self._extra, self._layout)
        penalty = self._penalty.on(rows)
        sums = found.dense_gradient(len(self._vocabulary.ids) if review else len(rows))
        gradient, *slope = map(np.ascontiguousarray, np.hsplit(sums[rows] if review else sums, 1 + steering))
        objective = found.training.loss + penalty.value(weights)
        of_all_rows = sums[:, : self._layout.width] if review else None
        tallies = found.training, found.validation
        return Point(rows, weights, penalty, gradient, objective, *tallies, of_all_rows, slope[0] if slope else None)

    def _admission(self, weights: Weights, beyond_vocabulary: bool) -> Admission:
        """At zero L2 has no say, so any of a column's features can stand for all. The vocabulary always holds one."""
        columns, members = np.unique(self._vocabulary.columns, return_index=True)
        rows = np.zeros(self._vocabulary.column_count + 1, np.int32)
        rows[columns] = members
        most = max(MIN_NEWCOMERS, int(weights.any(axis=1).sum()), 2 * (self._settings.max_kept or 0))
        penalty = self._problem.penalty(self._strengths)
        return Admission(penalty.on(rows) if beyond_vocabulary else penalty, most, beyond_vocabulary)

    def _steer(self, point: Point) -> Point:
        """Move the learnt penalties, if the point has the validation loss's gradient."""
        state = self._progress.rounds
        before = self._penalty.on(point.rows)
        if point.slope is None or state is None or self._strengths is None:
            return point
        at = observe(self._problem, state, Iterate(0, point.rows, point.weights, 0.0, self._strengths), point.slope)
        screened = without_useless_columns(self._strengths, at, carry_over(point.gradient, point.rows, state.rows))
        newly_off = (screened.off != self._strengths.off).any()
        self._strengths = steer(screened, at)
        point = self._with_new_penalty(point)
        self._progress.history.stiffen((point.penalty.l2 - before.l2).astype(np.float32)[before.kinds])
        weights = point.weights * (point.penalty.l1 < PROHIBITIVE)[point.penalty.kinds] if newly_off else point.weights
        return self._moved_to(point, weights)

    def _review(self, point: Point) -> Point:
        """Move to a new working set, if the point has the gradient of all rows."""
        if (gradient := point.full_gradient) is None:
            return point
        if budget := self._settings.max_kept:
            plain = self._problem.penalty(self._strengths)
            rows, self._extra = within_budget(
                budget, self._vocabulary, self._layout, plain, point.rows, point.weights, gradient
            )
            point = self._with_new_penalty(point)
            point = self._moved_to(
                replace(point, full_gradient=None), point.weights * np.isin(point.rows, rows)[:, None]
            )
            gradient[point.rows] = point.gradient
        else:
            rows = choose_rows(point.rows, point.weights, gradient, self._penalty)
        self._progress.history.rewrite(lambda vector: carry_over(vector, point.rows, rows))
        weights = carry_over(point.weights, point.rows, rows)
        penalty = self._penalty.on(rows)
        return replace(point, rows=rows, weights=weights, penalty=penalty, gradient=gradient[rows], full_gradient=None)

    def _with_new_penalty(self, point: Point) -> Point:
        self._penalty = self._problem.penalty(self._strengths).sparser(self._extra, self._layout)
        penalty = self._penalty.on(point.rows)
        return replace(point, penalty=penalty, objective=point.training.loss + penalty.value(point.weights))

    def _moved_to(self, point: Point, weights: Weights) -> Point:
        """The point after some of its weights were set to zero, which takes a pass if any were."""
        if np.array_equal(weights, point.weights):
            return point
        self._centring(point).compensate(weights, weights - point.weights)
        return self._evaluate(point.rows, weights, review=point.full_gradient is not None)

    def _record(self, point: Point) -> None:
        progress, loss = self._progress, point.validation.loss
        progress.latest = Iterate(
            len(progress.iterations), point.rows, point.weights, loss, self._strengths, self._extra
        )
        if self._iteration == 0 or loss <= self._lowest_loss() + (_NOISE if self._strengths else 0):
            progress.best = progress.latest
        progress.record(point.objective, point.training, point.validation, point.weights)

    def _losses(self) -> list[float]:
        records = self._progress.iterations[self._first :]
        return [record.validation_logloss for record in records if record.validation_logloss is not None]

    def _lowest_loss(self) -> float:
        if self._strengths is None:
            return self._progress.best.validation_loss
        return min(self._losses(), default=0.0) * self._vocabulary.validation.energy[0]

    def _is_stationary(self, point: Point) -> bool:
        direction = point.penalty.steepest_descent(point.weights, point.gradient)
        return bool(max(direction.max(), -direction.min()) <= self._tolerance)

    def _has_overfitted(self) -> bool:
        return self._progress.latest.validation_loss * (1 - _REAL_IMPROVEMENT) > self._progress.best.validation_loss

    def _is_settling(self) -> bool:
        """Few validation rows cannot tell that learnt penalties have had their effect, but the training loss can."""
        then = self._progress.iterations[-self._settings.patience]
        now = self._progress.iterations[-1]
        if self._strengths is None or self._progress.best.number < now.number:
            return False
        return abs((then.training_logloss or 0) / (now.training_logloss or 1) - 1) > _SETTLED

    def _limit_reached(self) -> StopReason | None:
        settings = self._settings
        losses = self._losses()
        earlier, recent = losses[: -settings.patience], losses[-settings.patience :]
        worthwhile = _REAL_IMPROVEMENT if self._strengths is None else _WORTHWHILE
        if earlier and min(recent) > min(earlier) * (1 - worthwhile) and not self._is_settling():
            return StopReason.EARLY_STOPPED
        if self._progress.iterations[-1].number >= settings.max_iter:
            return StopReason.ITERATION_LIMIT
        if self._problem.out_of_time:
            return StopReason.TIME_LIMIT
        return None


def keep_signs_of(direction: Weights, step: Weights) -> Weights:
    """Zero, in place, every entry of the step whose sign differs from the direction's."""
    step *= step * direction > 0
    return step
