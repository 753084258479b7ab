"""What the solver sees of the data: a function from weights to loss and gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass, replace
from itertools import tee

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.gradient import Tables, evaluate
from lsplm_spark.core.kernel.learner import Learner, Round
from lsplm_spark.core.kernel.numbering import Numbering, SplitBlock
from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.optimiser.working_set import Admission
from lsplm_spark.core.packing import Packed, Packing

_ROWS_A_SUM = 2**21  # rounding in a float32 sum grows with its length, so a longer one is made of several


@dataclass(frozen=True)
class Query:
    """The weights to evaluate. All rows but `rows` are zero."""

    packing: Packing
    rows: Rows
    weights: Packed
    review: Packing | None = None  # of all rows, where their gradient is wanted and not only that of `rows`
    round: Round | None = None  # learn row by row, in place of a gradient
    pooled: bool = False  # whether validation rows count as training rows
    units: NDArray[np.float32] | None = None  # (all rows,) see `LabelledBlock.in_units`
    origins: NDArray[np.float32] | None = None  # the same; a partial vocabulary has none
    # With a partial vocabulary, a review gives the gradient of `rows` and of the features that pass this test.
    admission: Admission | None = None

    @classmethod
    def of(cls, layout: Layout, rows: Rows, weights: Weights) -> "Query":
        """For the gradient by every weight of these rows."""
        return cls(Packing.all_wide(layout, len(rows)), rows, weights)

    def numbering(self, size: int) -> Numbering:
        """For blocks whose indices lie below `size`."""
        return Numbering(size, *self.packing.split(self.rows), self.units, self.origins)


@dataclass(frozen=True)
class Evaluation:
    """Sums over some blocks."""

    training: Tally
    validation: Tally
    gradient: NDArray[np.float32]  # packed like the weights, or like the review; of a round, its `Lesson` as a matrix
    tasks: int = 1
    rows: Rows | None = None  # that the gradient is of, where an `Admission` has left some out
    vocabulary: Vocabulary | None = None  # where a review has added features to a partial one

    def __add__(self, other: "Evaluation") -> "Evaluation":
        tallies = self.training + other.training, self.validation + other.validation
        return Evaluation(*tallies, self.gradient + other.gradient, self.tasks + other.tasks)

    def of_all_rows(self, review: Packing, size: int) -> Weights:
        """A review's gradient, with zeros for what it did not look at or left out."""
        if self.rows is None:
            return review.unpack(self.gradient)
        gradient = np.zeros((size, review.layout.width), np.float32)
        gradient[self.rows] = self.gradient
        return gradient


Objective = Callable[[Query], Evaluation]


def evaluate_blocks(blocks: Iterable[LabelledBlock], query: Query, size: int) -> Evaluation:
    """One pass over blocks whose indices lie below `size`."""
    numbering = query.numbering(size)
    if query.review is None:
        return evaluate_numbered(numbering.split(blocks), query)
    wide, narrow = query.review.split(np.arange(size, dtype=np.int32))
    of_all_rows = replace(numbering, wide=wide, narrow=narrow)
    for_logits, for_gradient = tee(blocks)
    return _evaluate(zip(numbering.split(for_logits), of_all_rows.split(for_gradient), strict=True), query)


def evaluate_numbered(blocks: Iterable[SplitBlock], query: Query) -> Evaluation:
    """One pass over blocks that have the query's numbering already."""
    return _evaluate(((block, block) for block in blocks), query)


def _evaluate(blocks: Iterable[tuple[SplitBlock, SplitBlock]], query: Query) -> Evaluation:
    """Each block comes numbered for the weights, and for the gradient."""
    weights = Tables.of(query.packing, query.weights)
    learner = Learner(query.packing, query.weights, query.round) if query.round else None
    gradient = _Sum(query.review or query.packing)  # of the training loss, or in a round of the validation loss
    tallies = [Tally(), Tally()]
    for block, by in blocks:
        held_out = block.wide.validation and not query.pooled
        if learner and not held_out:
            tallies[held_out] += learner.learn(block)
        else:
            is_wanted = learner or not held_out
            tallies[held_out] += evaluate(weights, block, gradient.with_room_for(block) if is_wanted else None, by)
    sums = learner.lesson(gradient.total()).as_matrix() if learner else gradient.total()
    return Evaluation(tallies[0], tallies[1], sums)


class _Sum:
    def __init__(self, packing: Packing) -> None:
        self._tables, self._rows = Tables.zeros(packing), 0
        self._earlier: Packed | None = None

    def with_room_for(self, block: SplitBlock) -> Tables:
        if self._rows >= _ROWS_A_SUM:
            self._earlier = self.total()
            self._tables, self._rows = Tables.zeros(self._tables.packing), 0
        self._rows += len(block.wide.clicked)
        return self._tables

    def total(self) -> Packed:
        latest = self._tables.packed()
        return latest if self._earlier is None else self._earlier + latest


@compiled
def add_rows(target: NDArray, rows: NDArray, source: NDArray) -> None:
    for i, row in enumerate(rows):
        for j in range(source.shape[1]):
            target[row, j] += source[i, j]
