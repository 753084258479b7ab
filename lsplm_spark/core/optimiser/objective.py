"""What the solver sees of the data: a function from weights to loss and gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.gradient import Kernel
from lsplm_spark.core.kernel.online import Learner, Round
from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.optimiser.working_set import Admission


@dataclass(frozen=True)
class Query:
    """The weights to evaluate. All rows but `rows` are zero."""

    layout: Layout
    rows: Rows
    weights: Weights  # (len(rows), width)
    everywhere: bool = False  # whether the gradient is wanted for all rows, not only for `rows`
    round: Round | None = None  # learn row by row, in place of a gradient
    pooled: bool = False  # whether validation rows count as training rows
    units: NDArray[np.float32] | None = None  # (all rows,) see `LabelledBlock.in_units`
    origins: NDArray[np.float32] | None = None  # the same; a partial vocabulary has none
    # With a partial vocabulary, `everywhere` gives the gradient of `rows` and of the features that pass this test.
    admission: Admission | None = None


@dataclass(frozen=True)
class Evaluation:
    """Sums over some blocks."""

    training: Tally
    validation: Tally
    touched: Rows  # positions in `Query.rows`, or with `everywhere` in all rows
    gradient: NDArray[np.floating]  # (len(touched), width); of a round, its `Lesson` as a matrix
    vocabulary: Vocabulary | None = None  # where a review has added features to a partial one

    def __add__(self, other: "Evaluation") -> "Evaluation":
        present = np.zeros(max(self.touched.max(initial=0), other.touched.max(initial=0)) + 1, bool)
        present[self.touched] = present[other.touched] = True
        touched = np.flatnonzero(present).astype(np.int32)
        slots = np.cumsum(present) - 1
        gradient = np.zeros((len(touched), self.gradient.shape[1]))
        add_rows(gradient, slots[self.touched], self.gradient)
        add_rows(gradient, slots[other.touched], other.gradient)
        return Evaluation(self.training + other.training, self.validation + other.validation, touched, gradient)

    def as_float32(self) -> "Evaluation":
        """As a task sends it."""
        return replace(self, gradient=self.gradient.astype(np.float32, copy=False))

    def dense_gradient(self, rows: int) -> Weights:
        dense = np.zeros((rows, self.gradient.shape[1]), np.float32)
        add_rows(dense, self.touched, self.gradient)
        return dense


Objective = Callable[[Query], Evaluation]


def evaluate_blocks(blocks: Iterable[LabelledBlock], query: Query, size: int) -> Evaluation:
    """One pass over blocks whose indices lie below `size`."""
    if query.everywhere or len(query.rows) == size:
        kernel = Kernel(query.layout, query.weights, query.rows, size)
        slots = None
    else:
        kernel = Kernel(query.layout, query.weights)
        slots = np.full(size, -1, np.int32)
        slots[query.rows] = np.arange(len(query.rows))
    learner = Learner(Kernel(query.layout, query.weights), query.round) if query.round else None
    gradient = kernel.new_gradient()  # of the training loss, or in a round of the validation loss
    tallies = [Tally(), Tally()]
    for block in blocks:
        held_out = block.validation and not query.pooled
        block = block if query.units is None else block.in_units(query.units, query.origins)
        block = block if slots is None else block.renumber(slots)
        if learner and not held_out:
            loss, probability = learner.learn(block)
        else:
            loss, probability = kernel.evaluate(block, gradient if learner or not held_out else None)
        tallies[held_out] += Tally.of(block, loss, probability)
    if learner:
        lesson = learner.lesson(gradient).as_matrix()
        return Evaluation(tallies[0], tallies[1], *touched_rows(lesson, lesson.shape[1]))
    return Evaluation(tallies[0], tallies[1], *touched_rows(gradient, query.layout.width))


@compiled
def add_rows(target: NDArray, rows: NDArray, source: NDArray) -> None:
    for i, row in enumerate(rows):
        for j in range(source.shape[1]):
            target[row, j] += source[i, j]


@compiled
def touched_rows(padded: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """The rows that are not zero, and their values, packed in place to spare a copy."""
    rows = np.empty(len(padded), np.int32)
    flat = padded.reshape(-1)
    kept = 0
    for row in range(len(padded)):
        touched = False
        for j in range(width):
            touched |= padded[row, j] != 0
            flat[kept * width + j] = padded[row, j]
        rows[kept] = row
        kept += touched
    return rows[:kept], flat[: kept * width].reshape(kept, width)
