"""A round: each task learns row by row under L2 alone, and the driver merges what they learnt."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np

from lsplm_spark.core.kernel.learner import Lesson, Round
from lsplm_spark.core.layout import Rows
from lsplm_spark.core.optimiser.centring import Centring
from lsplm_spark.core.optimiser.objective import Query
from lsplm_spark.core.optimiser.observation import Observation
from lsplm_spark.core.optimiser.packed_penalty import PackedPenalty
from lsplm_spark.core.optimiser.problem import Problem
from lsplm_spark.core.optimiser.progress import Iterate, Measured, Stride
from lsplm_spark.core.optimiser.sparsity import affordable, thinned
from lsplm_spark.core.optimiser.steering import steer
from lsplm_spark.core.optimiser.working_set import carry_over, may_be_wide
from lsplm_spark.core.packing import Packed, Packing

_RATE = 2.0  # of the first steps; their noise keeps the regions from fitting the noise of the labels
_POSITION_DAMPING = 100  # times the curvature that a position's rows would give an expert
_UNSTEERED = 2  # rounds whose starting weights are too far from learnt to say anything of their penalties


@dataclass(frozen=True)
class Outcome:
    measured: Measured  # at the weights that the round began with
    found: Observation  # there too
    change: Packed
    stride: Stride

    def onwards(self, steered: bool, have_formed: bool) -> Iterate:
        """Where the next round begins."""
        start, packing = self.measured.iterate, self.found.packing
        strengths = steer(self.found, have_formed) if steered and start.number >= _UNSTEERED else start.strengths
        weights = packing.unpack(self.found.weights + self.change)
        return Iterate(start.number + 1, start.rows, weights, strengths=strengths, is_wide=packing.is_wide)

    def handed_over(self, steered: bool, inherits: bool) -> Iterate:
        """Where the paper's optimiser begins: with L1 and L2,1, and with the zeros that they make."""
        found = self.found
        slope = found.slope + found.validation_curvature * self.change
        found = replace(found, weights=found.weights + self.change, slope=slope)
        strengths = affordable(found, self.measured.training.loss, inherits) if steered else found.strengths
        packed = thinned(found, strengths)
        Centring(found.packing, found.vocabulary.means[found.rows]).compensate(packed, packed - found.weights)
        weights = found.packing.unpack(packed)
        kept = weights.any(axis=1) | (found.rows == 0)
        return Iterate(self.measured.iterate.number + 1, found.rows[kept], weights[kept], strengths=strengths)


def begin_rounds(problem: Problem, start: Iterate, halvings: int) -> tuple[Iterate, Stride]:
    """Logistic regression learns all features. The regions learn those that may be wide, and those of the start.

    Only trained weights begin with `halvings`.
    """
    vocabulary, layout = problem.vocabulary, problem.layout
    is_wide = may_be_wide(vocabulary, layout, start.strengths)
    is_wide[start.rows] |= Packing.fitting(layout, start.weights).is_wide
    is_learnt = is_wide | (layout.regions == 1)
    is_learnt[start.rows] = True
    rows = np.flatnonzero(is_learnt).astype(np.int32)
    packing = Packing(layout, is_wide[rows])
    # A region's weights feel the square of its share of a row. Trained regions own rows, and new ones share them all.
    felt = np.ones((1, layout.width))
    felt[:, : 2 * layout.regions] = layout.regions ** (-1 if halvings else -2)
    curvature = packing.spread(vocabulary.linear_curvature[rows]) * packing.look_up(felt, np.zeros_like(rows))
    weights = carry_over(start.weights, start.rows, rows)
    first = Iterate(0, rows, weights, strengths=start.strengths, is_wide=packing.is_wide)
    return first, Stride(curvature.astype(np.float32), 1, halvings)


def most_rounds(problem: Problem) -> int:
    return ceil(problem.settings.max_iter / 2)


def one_round(problem: Problem, start: Iterate, stride: Stride) -> Outcome:
    vocabulary, layout, rows = problem.vocabulary, problem.layout, start.rows
    assert start.strengths is not None
    packing = start.packing(layout)
    weights = packing.pack(start.weights)
    penalty = problem.penalty(start.strengths.l2_alone()).on(rows)
    # Long steps are too noisy to gain from all rows. But the first round counts the tasks, and the last is handed over.
    may_sample = not stride.halvings and 0 < start.number < most_rounds(problem) - 1
    curvature = stride.curvature
    if layout.position:
        curvature = curvature + _damping_of_positions(problem, packing, rows)
    plan = Round(
        curvature=curvature,
        energy=vocabulary.training.energy[rows].astype(np.float32),
        l2=(penalty.l2 * penalty.usable).astype(np.float32),
        kinds=penalty.kinds,
        # The mean of several tasks' changes is shorter and less noisy than one's, so each may take longer steps.
        rate=_RATE / 2**stride.halvings * stride.tasks**0.5,
        tasks=stride.tasks,
        seed=(problem.settings.seed, layout.regions, start.number),
        turn=start.number if may_sample else None,
    )
    sums = problem.evaluate(Query(packing, rows, weights, round=plan))

    lesson = Lesson.from_matrix(sums.gradient)
    objective = sums.training.loss + PackedPenalty.of(penalty, packing).value(weights)
    slope = Centring(packing, vocabulary.means[rows]).gradient(lesson.slope, lesson.slope[0])
    return Outcome(
        measured=Measured(replace(start, validation=sums.validation), objective, sums.training),
        found=Observation(vocabulary, packing, start.strengths, rows, weights, lesson.curvature, slope),
        change=lesson.change,
        stride=Stride(lesson.curvature, sums.tasks, stride.halvings),
    )


def _damping_of_positions(problem: Problem, packing: Packing, rows: Rows) -> Packed:
    """A curvature that shortens their steps. Noisy ones would carry a factor to 1, where no gradient brings it back."""
    vocabulary, of_term = problem.vocabulary, np.zeros((1, problem.layout.width), np.float32)
    of_term[:, problem.layout.position_term] = _POSITION_DAMPING * vocabulary.click_rate
    return packing.spread(vocabulary.training.energy[rows].astype(np.float32)) * packing.look_up(
        of_term, np.zeros_like(rows)
    )
