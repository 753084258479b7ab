"""The first rounds: each task learns row by row, and the driver merges what they learnt."""

from dataclasses import replace

import numpy as np

from lsplm_spark.core.kernel.online import Round
from lsplm_spark.core.layout import Weights
from lsplm_spark.core.optimiser.objective import Query
from lsplm_spark.core.optimiser.problem import Problem
from lsplm_spark.core.optimiser.progress import Iterate, RoundsState
from lsplm_spark.core.optimiser.steering import Observation, steer, with_affordable_l1
from lsplm_spark.core.optimiser.strengths import SHARED, parts_of
from lsplm_spark.core.optimiser.working_set import carry_over

FREQUENT = 50_000  # the rounds learn this many features; the paper's optimiser admits the others
_RATE, _SHARED_RATE = 0.8, 0.5
_MEMORY = 0.5  # the share of Adagrad's sums that passes from one round to the next
_PROGRESS = 3e-3  # two rounds that lower the loss by a smaller share halve the steps
_SLOWEST = 8.0


def run_rounds(problem: Problem, slowdown: float, most: int) -> None:
    """Go on until steps `_SLOWEST` times shorter than the first ones stop helping. A warm start begins slower."""
    progress = problem.progress
    if progress.rounds is None:
        _begin(problem, slowdown)
    while progress.handed_over is None:
        assert progress.rounds is not None
        _round(problem, progress.rounds)
        if progress.rounds.slowdown > _SLOWEST or len(progress.iterations) >= most or problem.out_of_time:
            _hand_over(problem, progress.rounds)
        problem.watch(progress)


def _begin(problem: Problem, slowdown: float) -> None:
    progress, vocabulary = problem.progress, problem.vocabulary
    start = progress.latest
    assert start.strengths is not None
    rows = np.union1d(np.arange(min(len(vocabulary.ids), FREQUENT + 1)), start.rows).astype(np.int32)
    weights = carry_over(start.weights, start.rows, rows)
    strengths = start.strengths
    squares = np.zeros_like(weights)
    if slowdown > 1:  # without them, the first steps would undo what the weights know
        squares += (vocabulary.linear_curvature[rows, None] / problem.layout.regions).astype(np.float32)
    off = strengths.off & (not problem.steered)  # a stage that can judge columns gives each a new chance
    progress.latest = Iterate(0, rows, weights, 0.0, replace(strengths, off=off, forming=problem.steered))
    progress.rounds = RoundsState(rows, squares, squares, slowdown)
    progress.handed_over = None


def _round(problem: Problem, state: RoundsState) -> None:
    """The validation figures of a round are those of the weights that it starts from."""
    progress, layout, vocabulary = problem.progress, problem.layout, problem.vocabulary
    rows, weights, strengths = state.rows, progress.latest.weights, progress.latest.strengths
    assert strengths is not None
    penalty = problem.penalty(strengths).on(rows)
    number = len(progress.iterations)
    rates = np.full(layout.width, _RATE, np.float32)
    rates[parts_of(layout)[SHARED]] = _SHARED_RATE
    energy = vocabulary.training.energy[rows].astype(np.float32)
    seed = (problem.settings.seed, len(progress.earlier), number)
    plan = Round(state.squares, energy, penalty, rates, state.slowdown, seed)
    found = problem.evaluate(Query(layout, rows, weights, steering=problem.steered, round=plan))
    changes, squares, *slope = np.hsplit(found.dense_gradient(len(rows)), 2 + problem.steered)
    progress.record(found.training.loss + penalty.value(weights), found.training, found.validation, weights)
    state = RoundsState(rows, state.squares * np.float32(_MEMORY) + squares, squares, state.slowdown * _brake(problem))
    if problem.steered and (number or state.slowdown > 1):  # random weights say nothing of their penalties
        strengths = steer(strengths, observe(problem, state, replace(progress.latest, strengths=strengths), slope[0]))
    # Each change counts by the squared gradient behind it, so a task that never saw a feature does not dilute it.
    weights = weights + np.divide(changes, squares, out=np.zeros_like(changes), where=squares > 0)
    weights *= penalty.usable[penalty.kinds]
    progress.latest = Iterate(number + 1, rows, weights, 0.0, strengths)
    progress.rounds = state


def _brake(problem: Problem) -> float:
    """Only every second round may halve the steps, since a round's validation loss shows the work of the one before."""
    losses = [record.validation_logloss or record.training_logloss or 0.0 for record in problem.progress.iterations]
    if not problem.steered:
        return 2.0
    is_due = len(losses) > 3 and len(losses) % 2 == 0
    return 2.0 if is_due and min(losses[-2:]) > min(losses[1:-2]) * (1 - _PROGRESS) else 1.0


def _hand_over(problem: Problem, state: RoundsState) -> None:
    """Apply L1 and L2,1 by a quadratic model of the loss, so that the paper's optimiser starts sparse."""
    progress = problem.progress
    latest, strengths = progress.latest, progress.latest.strengths
    assert strengths is not None
    at = observe(problem, state, latest, np.zeros_like(latest.weights))
    if problem.steered:
        strengths = with_affordable_l1(strengths, at, progress.iterations[-1].objective)
    stiffness = at.curvature + at.ridge
    pull = (at.curvature + at.penalty.as_ridge(at.weights)) * at.weights
    penalty = problem.penalty(strengths).on(state.rows)
    weights = (
        penalty.steepest_descent(np.zeros_like(stiffness), -pull * at.penalty.usable[at.penalty.kinds]) / stiffness
    )
    kept = weights.any(axis=1) | (state.rows == 0)
    progress.latest = replace(latest, rows=state.rows[kept], weights=weights[kept], strengths=strengths)
    progress.handed_over = len(progress.iterations)


def observe(problem: Problem, state: RoundsState, iterate: Iterate, slope: Weights) -> Observation:
    """The rounds' rows as they stand at an iterate. `slope` is on the iterate's rows."""
    vocabulary, rows = problem.vocabulary, state.rows
    centred = (vocabulary.spread[rows] / np.maximum(vocabulary.training.energy[rows], 1e-300)).astype(np.float32)[
        :, None
    ]
    weights, slope = (carry_over(array, iterate.rows, rows) for array in (iterate.weights, slope))
    penalty = problem.penalty(iterate.strengths).on(rows)
    return Observation(vocabulary, problem.layout, penalty, rows, weights, state.curvature * centred, slope)
