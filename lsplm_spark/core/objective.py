"""What the solver sees of the data: a function from weights to loss and gradient."""

from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.core.compiled import compiled
from lsplm_spark.core.kernel import Kernel
from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.tally import Tally

_REGION_SHARE = 0.15  # of the curvature, as one region's weights feel it
_DAMPING = 0.01  # rarer features step like one in this share of the rows; stepping faster only memorises rows
_INTERCEPT_HASTE = 20.0  # intercepts that lag behind let regions die early, which ends in poorer local optima


@dataclass(frozen=True)
class Census:
    """What is known of the training rows before the first pass. Row 0 stands for the intercepts."""

    ids: NDArray[np.int64]  # (rows,) most frequent first
    roles: NDArray[np.int8]  # (rows,)
    sums: NDArray[np.float64]  # (rows,) the sum of weight * value
    energy: NDArray[np.float64]  # (rows,) the sum of weight * value ** 2
    click_rate: float
    position: bool = False  # whether the model has a position term

    @property
    def total_weight(self) -> float:
        return float(self.energy[0])

    @cached_property
    def means(self) -> NDArray[np.float32]:
        """(rows,) with zero for the intercepts, which are not centred."""
        return np.concatenate([[0], self.sums[1:] / self.total_weight]).astype(np.float32)

    @cached_property
    def spread(self) -> NDArray[np.float64]:
        """(rows,) the weighted sum of squares about the mean, kept above zero for a constant feature."""
        return np.maximum(self.energy - self.sums * self.means, 1e-6 * self.energy)

    @cached_property
    def curvature(self) -> NDArray[np.float64]:
        """(rows,) a share of the loss's second derivative, were every prediction the click rate."""
        return _REGION_SHARE * self.spread * self.click_rate * (1 - self.click_rate)

    @cached_property
    def stiffness(self) -> NDArray[np.float64]:
        """(rows,) the curvature as the preconditioner takes it."""
        stiffness = self.curvature + _DAMPING * self.curvature[0]
        stiffness[0] /= _INTERCEPT_HASTE
        return stiffness


@dataclass(frozen=True)
class Query:
    """The weights to evaluate. All rows but `rows` are zero."""

    layout: Layout
    rows: Rows
    weights: Weights  # (len(rows), width)
    everywhere: bool = False  # whether the gradient is wanted for all rows, not only for `rows`


@dataclass(frozen=True)
class Evaluation:
    """Sums over some blocks."""

    training: Tally
    validation: Tally
    touched: Rows  # positions in `Query.rows`, or with `everywhere` in all rows
    gradient: NDArray[np.floating]  # (len(touched), width)

    def __add__(self, other: "Evaluation") -> "Evaluation":
        present = np.zeros(max(self.touched.max(initial=0), other.touched.max(initial=0)) + 1, bool)
        present[self.touched] = present[other.touched] = True
        touched, slots = np.flatnonzero(present).astype(np.int32), np.cumsum(present) - 1
        gradient = np.zeros((len(touched), self.gradient.shape[1]))
        _add_rows(gradient, slots[self.touched], self.gradient)
        _add_rows(gradient, slots[other.touched], other.gradient)
        return Evaluation(self.training + other.training, self.validation + other.validation, touched, gradient)

    def dense_gradient(self, rows: int) -> Weights:
        dense = np.zeros((rows, self.gradient.shape[1]), np.float32)
        _add_rows(dense, self.touched, self.gradient)
        return dense


Objective = Callable[[Query], Evaluation]


def evaluate_blocks(blocks: Iterable[LabelledBlock], query: Query, size: int) -> Evaluation:
    """One pass over blocks whose indices lie below `size`."""
    if query.everywhere or len(query.rows) == size:
        kernel, slots = Kernel(query.layout, query.weights, query.rows, size), None
    else:
        kernel, slots = Kernel(query.layout, query.weights), np.full(size, -1, np.int32)
        slots[query.rows] = np.arange(len(query.rows))
    gradient, tallies = kernel.new_gradient(), [Tally(), Tally()]
    for block in blocks:
        loss, probability = kernel.evaluate(block if slots is None else block.renumber(slots), gradient)
        tallies[block.validation] += Tally.of(loss, probability, block.clicked, block.importance)
    return Evaluation(tallies[0], tallies[1], *_touched_rows(gradient, query.layout.width))


@compiled
def _add_rows(target: NDArray, rows: NDArray, source: NDArray) -> None:
    for i, row in enumerate(rows):
        for j in range(source.shape[1]):
            target[row, j] += source[i, j]


@compiled
def _touched_rows(padded: NDArray, width: int) -> tuple[NDArray, NDArray]:
    """The rows that are not zero, and their values, packed in place to spare a copy."""
    rows, flat, kept = np.empty(len(padded), np.int32), padded.reshape(-1), 0
    for row in range(len(padded)):
        touched = False
        for j in range(width):
            touched |= padded[row, j] != 0
            flat[kept * width + j] = padded[row, j]
        rows[kept] = row
        kept += touched
    return rows[:kept], flat[: kept * width].reshape(kept, width)
