"""A round: each task learns row by row under L2 alone, and the driver merges what they learnt."""

from dataclasses import dataclass, replace

import numpy as np

from lsplm_spark.core.kernel.online import Lesson, Round
from lsplm_spark.core.layout import Weights
from lsplm_spark.core.optimiser.centring import Centring
from lsplm_spark.core.optimiser.objective import Query
from lsplm_spark.core.optimiser.observation import Observation
from lsplm_spark.core.optimiser.problem import Problem
from lsplm_spark.core.optimiser.progress import Iterate, Measured, Stride
from lsplm_spark.core.optimiser.sparsity import affordable, thinned
from lsplm_spark.core.optimiser.steering import steer
from lsplm_spark.core.optimiser.working_set import carry_over

FREQUENT = 50_000  # features that the regions' rounds learn, beside those that logistic regression has kept
_RATE = 2.0  # of the first steps; their noise keeps the regions from fitting the noise of the labels
_UNSTEERED = 2  # rounds whose starting weights are too far from learnt to say anything of their penalties


@dataclass(frozen=True)
class Outcome:
    measured: Measured  # at the weights that the round began with
    found: Observation  # there too
    change: Weights
    stride: Stride

    def onwards(self, steered: bool) -> Iterate:
        """Where the next round begins."""
        start = self.measured.iterate
        strengths = steer(self.found) if steered and start.number >= _UNSTEERED else start.strengths
        return Iterate(start.number + 1, start.rows, start.weights + self.change, strengths=strengths)

    def handed_over(self, steered: bool) -> Iterate:
        """Where the paper's optimiser begins: with L1 and L2,1, and with the zeros that they make."""
        found = self.found
        slope = found.slope + found.validation_curvature * self.change
        found = replace(found, weights=found.weights + self.change, slope=slope)
        strengths = affordable(found, self.measured.training.loss) if steered else found.strengths
        weights = thinned(found, strengths)
        Centring(found.layout, found.vocabulary.means[found.rows]).compensate(weights, weights - found.weights)
        kept = weights.any(axis=1) | (found.rows == 0)
        return Iterate(self.measured.iterate.number + 1, found.rows[kept], weights[kept], strengths=strengths)


def begin_rounds(problem: Problem, start: Iterate, halvings: int) -> tuple[Iterate, Stride]:
    """Only trained weights begin with `halvings`."""
    vocabulary, layout = problem.vocabulary, problem.layout
    count = len(vocabulary.ids) if layout.regions == 1 else min(len(vocabulary.ids), FREQUENT + 1)
    rows = np.union1d(np.arange(count), start.rows).astype(np.int32)
    # A region's weights feel the square of its share of a row. Trained regions own rows, and new ones share them all.
    felt = np.ones(layout.width)
    felt[: 2 * layout.regions] = layout.regions ** (-1 if halvings else -2)
    curvature = np.outer(vocabulary.linear_curvature[rows], felt).astype(np.float32)
    first = Iterate(0, rows, carry_over(start.weights, start.rows, rows), strengths=start.strengths)
    return first, Stride(curvature, np.ones(len(rows), np.float32), halvings)


def one_round(problem: Problem, start: Iterate, stride: Stride) -> Outcome:
    vocabulary, layout, rows = problem.vocabulary, problem.layout, start.rows
    assert start.strengths is not None
    penalty = problem.penalty(start.strengths.l2_alone()).on(rows)
    energy = vocabulary.training.energy[rows].astype(np.float32)
    # The mean of several tasks' changes is shorter and less noisy than one's, so each may take longer steps.
    rates = np.float32(_RATE / 2**stride.halvings) * np.sqrt(stride.tasks)
    seed = problem.settings.seed, layout.regions, start.number
    plan = Round(stride.curvature, energy, rates, penalty, int(stride.tasks[0]), seed)
    sums = problem.evaluate(Query(layout, rows, start.weights, round=plan))

    lesson = Lesson.from_matrix(sums.dense_gradient(len(rows)))
    tasks = np.maximum(lesson.tasks, 1)  # one that never saw a feature does not dilute it
    objective = sums.training.loss + penalty.value(start.weights)
    slope = Centring(layout, vocabulary.means[rows]).gradient(lesson.slope, lesson.slope[0])
    return Outcome(
        measured=Measured(replace(start, validation=sums.validation), objective, sums.training),
        found=Observation(vocabulary, layout, start.strengths, rows, start.weights, lesson.curvature, slope),
        change=np.divide(lesson.changes, tasks[:, None], dtype=np.float32),
        stride=Stride(lesson.curvature, tasks, stride.halvings),
    )
