"""One compiled pass that learns row by row. docs/model.md has the formulas."""

from dataclasses import dataclass
from math import ceil

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.gradient import Kernel, aligned_zeros, forward
from lsplm_spark.core.kernel.mixture import activate, differentiate, read_probabilities
from lsplm_spark.core.kernel.simd import load_row, plus_scaled, prefetch_row, step_row, store_row
from lsplm_spark.core.layout import Weights
from lsplm_spark.core.optimiser.penalty import Penalty

_CHUNK = 12  # a session's common weights get one update from this many of its rows
_PAUSES = 8  # in a task's pass, at least; each renews the steps and adds the weights to their mean
_RECENCY = 4  # a task returns that mean, which is less noisy than its last weights; this favours the later ones
_LEAST_L2 = 0.25  # as the steps take it; a weight with hardly any penalty, such as an intercept, would jump about
_TINY = np.float32(1e-12)  # the square of a smaller derivative would be subnormal, which is slow


@dataclass(frozen=True)
class Round:
    """What a task needs, beside the weights, to learn from its own blocks."""

    curvature: Weights  # (rows, width) of the training loss, as the round before found it
    energy: NDArray[np.float32]  # (rows,) a feature pays its L2 penalty in instalments, as this is used up
    rates: NDArray[np.float32]  # (rows,)
    penalty: Penalty  # of which only L2 counts
    tasks: int
    seed: tuple[int, ...]


@dataclass(frozen=True)
class Lesson:
    """What tasks found in a round, as sums over them. All but `tasks` are (rows, width)."""

    tasks: NDArray[np.float32]  # (rows,) how many learnt each feature
    changes: Weights
    curvature: Weights  # of the training loss
    slope: Weights  # of the validation loss, at the weights that the round began with

    def as_matrix(self) -> NDArray[np.float32]:
        """It travels and is added up as a gradient is."""
        return np.hstack([self.tasks[:, None], self.changes, self.curvature, self.slope], dtype=np.float32)

    @classmethod
    def from_matrix(cls, matrix: NDArray[np.float32]) -> "Lesson":
        return cls(matrix[:, 0].copy(), *map(np.ascontiguousarray, np.hsplit(matrix[:, 1:], 3)))


class Learner:
    """A task's own copy of the weights."""

    def __init__(self, kernel: Kernel, plan: Round) -> None:
        self._kernel = kernel
        self._plan = plan
        self._start = kernel.weights[:, : kernel.layout.width].copy()
        self._curvature = aligned_zeros(len(self._start), kernel.layout.padded_width, np.float32)
        self._steps = aligned_zeros(len(self._start), kernel.layout.padded_width, np.float32)
        self._l2 = aligned_zeros(len(plan.penalty.l2), kernel.layout.padded_width, np.float32)
        self._l2[:, : kernel.layout.width] = plan.penalty.l2 * plan.penalty.usable
        self._instalments = 1 / np.maximum(plan.energy, _TINY)
        self._mean = self._start.copy()
        self._averaged = np.zeros(len(self._start), np.float32)  # the curvature behind each feature's mean
        self._random = np.random.default_rng(plan.seed)

    def learn(self, block: LabelledBlock) -> tuple[float, NDArray[np.float64]]:
        """The loss and the click probabilities, each from just before its row was learnt."""
        kernel, plan, features = self._kernel, self._plan, block.features
        chunks = _chunks(features.offsets)
        chunks = chunks[self._random.permutation(len(chunks))]
        share_of_the_pass = block.row_weights.sum() * plan.tasks / plan.energy[0]
        rates = plan.rates / np.float32(np.sqrt(block.counts.mean()))  # an aggregated row's step is that much noisier
        state = kernel.weights, self._curvature, self._steps
        ridge = self._l2, plan.penalty.kinds, self._instalments
        loss, probability = 0.0, np.empty(len(block.clicked))
        for piece in np.array_split(chunks, max(ceil(_PAUSES * share_of_the_pass), 1)):
            _renew_steps(self._steps, rates, self._l2, plan.penalty.kinds, plan.curvature, self._curvature)
            rows = features.common.arrays, features.own.arrays, piece, block.clicked, block.row_weights
            loss += _learn(state, ridge, *rows, *kernel.terms, probability, kernel.lanes)
            _add_to_mean(self._mean, self._averaged, kernel.weights, self._curvature)
        return loss, probability

    def lesson(self, slope: NDArray) -> Lesson:
        """`slope` is the validation loss's, as the kernel pads it."""
        width = self._kernel.layout.width
        has_learnt = (self._averaged > 0).astype(np.float32)
        return Lesson(has_learnt, self._mean - self._start, self._curvature[:, :width], slope[:, :width])


def _chunks(offsets: NDArray[np.int32]) -> NDArray[np.int32]:
    """(chunks, 3): a session, and a range of its rows."""
    lengths = np.diff(offsets)
    pieces = -(-lengths // _CHUNK)
    session = np.repeat(np.arange(len(lengths)), pieces)
    piece = np.arange(len(session)) - (np.cumsum(pieces) - pieces)[session]
    ends = (offsets[session] + number * lengths[session] // pieces[session] for number in (piece, piece + 1))
    return np.column_stack([session, *ends]).astype(np.int32)


@compiled
def _renew_steps(steps: NDArray, rates: NDArray, l2: NDArray, kinds: NDArray, before: NDArray, since: NDArray) -> None:
    """Adagrad's steps, scaled by the size that its L2 expects of a weight. One that may not be used has no L2."""
    for row, kind in enumerate(kinds):
        for j in range(before.shape[1]):
            stiffness = (l2[kind, j] + np.float32(_LEAST_L2)) * (l2[kind, j] + before[row, j] + since[row, j])
            steps[row, j] = rates[row] / np.sqrt(stiffness) if l2[kind, j] > 0 else 0


@compiled
def _add_to_mean(mean: NDArray, averaged: NDArray, weights: NDArray, curvature: NDArray) -> None:
    """A feature's curvature is its clock, so one whose rows all come late in the pass still keeps what it learnt."""
    for row in range(len(mean)):
        now = np.float32(0)
        for j in range(mean.shape[1]):
            now += curvature[row, j]
        if now > averaged[row]:
            share = np.float32(1 - (averaged[row] / now) ** _RECENCY)
            averaged[row] = now
            for j in range(mean.shape[1]):
                mean[row, j] += share * (weights[row, j] - mean[row, j])


@compiled
def _find_curvatures(
    derivatives: NDArray, probability: NDArray, clicked: NDArray, row_weights: NDArray, width: int, out: NDArray
) -> None:
    """Fisher's curvature by each logit: the squared derivative, as its mean over both labels."""
    for row in range(len(derivatives)):
        likelihood = probability[row] if clicked[row] else 1 - probability[row]
        factor = likelihood / (row_weights[row] * (1 - likelihood) + _TINY)
        for j in range(width):
            derivatives[row, j] *= abs(derivatives[row, j]) > _TINY
            out[row, j] = factor * derivatives[row, j] ** 2


@compiled
def _find_reach(steps: NDArray, side: tuple, row: int, out: NDArray, place: int, lanes: tuple) -> None:
    """Add to `out[place]` how far the steps of a row's features move its logits, for each unit of derivative."""
    starts, indices, values = side
    reach = load_row(out, place, lanes)
    for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
        reach = plus_scaled(reach, values[entry] ** 2, load_row(steps, indices[entry], lanes))
    store_row(out, place, reach)


@compiled
def _find_damping(
    steps: NDArray,
    common: tuple,
    own: tuple,
    chunk: NDArray,
    curvatures: NDArray,
    reach: NDArray,
    out: NDArray,
    lanes: tuple,
) -> None:
    """The trapezoid rule's factor for each row's step. With it, many features or a heavy row cannot overshoot."""
    session, start, stop = chunk[0], chunk[1], chunk[2]
    store_row(reach, 0, load_row(steps, 0, lanes))
    _find_reach(steps, common, session, reach, 0, lanes)
    by_common = 0.0
    for row in range(stop - start):
        for j in range(len(lanes)):
            by_common += reach[0, j] * curvatures[row, j]
    for row in range(stop - start):
        for j in range(len(lanes)):
            reach[1, j] = 0
        _find_reach(steps, own, start + row, reach, 1, lanes)
        by_own = 0.0
        for j in range(len(lanes)):
            by_own += reach[1, j] * curvatures[row, j]
        out[row] = 1 / (1 + (by_common + by_own) / 2)


@compiled
def _learn(
    state: tuple,
    ridge: tuple,
    common: tuple,
    own: tuple,
    chunks: NDArray,
    clicked: NDArray,
    row_weights: NDArray,
    regions: tuple,
    shared: bool,
    position: int,
    probability: NDArray,
    lanes: tuple,
) -> float:
    (weights, curvature, steps), (l2, kinds, instalments) = state, ridge
    (common_starts, common_indices, common_values), (own_starts, own_indices, own_values) = common, own
    logits, sigmoids = np.empty((_CHUNK, len(lanes))), np.empty((_CHUNK, len(lanes)))
    curvatures, reach, damping = np.zeros((_CHUNK, len(lanes))), np.empty((2, len(lanes))), np.empty(_CHUNK)
    of_row, of_chunk = np.zeros((2, len(lanes)), np.float32), np.zeros((2, len(lanes)), np.float32)  # see `step_row`
    offsets = np.zeros(2, np.int32)
    width = 2 * len(regions) + shared + (position > 0)
    loss = 0.0

    def update(index: np.uint32, value: np.float32, weight: np.float32, slopes: NDArray) -> None:
        step_row(state, index, l2, kinds[index], slopes, (value, weight * value * value * instalments[index]), lanes)

    for chunk in range(len(chunks)):
        session, start, stop = chunks[chunk, 0], chunks[chunk, 1], chunks[chunk, 2]
        tile = logits[: stop - start]
        offsets[1] = stop - start
        sides = (common_starts[session:], common_indices, common_values), (own_starts[start:], own_indices, own_values)
        forward(weights, sides[0], sides[1], offsets, 0, 1, tile, lanes)
        activate(tile, sigmoids, regions, shared)
        read_probabilities(tile, sigmoids, regions, position, probability[start:stop])
        loss += differentiate(tile, sigmoids, regions, shared, position, clicked[start:stop], row_weights[start:stop])
        _find_curvatures(tile, probability[start:stop], clicked[start:stop], row_weights[start:stop], width, curvatures)
        _find_damping(steps, common, own, chunks[chunk], curvatures, reach, damping, lanes)

        chunk_weight = np.float32(0)
        for j in range(width):
            of_chunk[0, j] = of_chunk[1, j] = 0
        for row in range(stop - start):
            row_weight = np.float32(damping[row] * row_weights[start + row])
            chunk_weight += row_weight
            for j in range(width):
                of_row[0, j], of_row[1, j] = damping[row] * tile[row, j], curvatures[row, j]
                of_chunk[0, j] += of_row[0, j]
                of_chunk[1, j] += of_row[1, j]
            for entry in range(np.uint64(own_starts[start + row]), np.uint64(own_starts[start + row + 1])):
                update(np.uint32(own_indices[entry]), own_values[entry], row_weight, of_row)
        update(np.uint32(0), np.float32(1), chunk_weight, of_chunk)
        for entry in range(np.uint64(common_starts[session]), np.uint64(common_starts[session + 1])):
            prefetch_row(
                curvature, common_indices[min(entry + np.uint64(8), np.uint64(len(common_indices) - 1))], lanes
            )
            update(np.uint32(common_indices[entry]), common_values[entry], chunk_weight, of_chunk)
    return loss
