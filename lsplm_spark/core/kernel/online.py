"""One compiled pass that learns row by row, with Adagrad's steps."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.gradient import Kernel, aligned_zeros, forward
from lsplm_spark.core.kernel.mixture import activate, differentiate, read_probabilities
from lsplm_spark.core.kernel.simd import adagrad_step, prefetch_row
from lsplm_spark.core.layout import Weights
from lsplm_spark.core.optimiser.penalty import Penalty

_MAX_CHANGE = 64.0  # of a weight in one round
_NEGLIGIBLE = np.float32(1e-12)  # the square of a smaller slope would be subnormal, which is slow
_RECENCY = 4  # a task returns its weights' mean over its blocks, which is less noisy; later ones count more
_MOST_STEPS = 100_000  # in which a block of aggregated rows is learnt
_CHUNK = 12  # a session's common weights get one update from this many of its rows
_CAUTION = np.float32(0.3)  # no step is longer than the gradient over this share of the L2 penalty


@dataclass(frozen=True)
class Round:
    """What a task needs, beside the weights, to learn from its own blocks."""

    squares: Weights  # (rows, width) Adagrad's sums of squared gradients so far
    energy: NDArray[np.float32]  # (rows,) a feature pays its L2 penalty in instalments, as this is used up
    penalty: Penalty
    rates: NDArray[np.float32]  # (width,)
    slowdown: float
    seed: tuple[int, ...]


class Learner:
    """A task's own copy of the weights."""

    def __init__(self, kernel: Kernel, plan: Round) -> None:
        def padded(array: NDArray, filling: float) -> NDArray[np.float32]:
            result = aligned_zeros(len(array), kernel.layout.padded_width, np.float32)
            result[:, : array.shape[1]], result[:, array.shape[1] :] = array, filling
            return result

        self._kernel = kernel
        self._plan = plan
        self._start = kernel.weights[:, : kernel.layout.width].copy()
        self._state = kernel.weights, padded(plan.squares, 0), padded(plan.penalty.as_ridge(self._start), 1)
        instalments = np.float32(1) / np.maximum(plan.energy, np.float32(1e-20))
        slopes = padded(np.tile(plan.slowdown / plan.rates, (5, 1)), 0)
        self._rule = instalments, slopes, np.float32(plan.slowdown * _CAUTION)
        self._mean = self._start.copy()
        self._rows = 0
        self._random = np.random.default_rng(plan.seed)

    def learn(self, block: LabelledBlock) -> tuple[float, NDArray[np.float64]]:
        """The loss and the click probabilities, each from just before its row was learnt."""
        if block.repeats is None:
            return self._sweep(block)
        # Aggregated rows are few and heavy. They are learnt in many light steps, as their impressions would be.
        sweeps = max(min(int(block.repeats.sum()), _MOST_STEPS) // len(block.repeats), 1)
        lighter = replace(block, row_weights=block.row_weights / np.float32(sweeps))
        losses, probabilities = zip(*(self._sweep(lighter) for _ in range(sweeps)), strict=True)
        return sum(losses), probabilities[0]

    def _sweep(self, block: LabelledBlock) -> tuple[float, NDArray[np.float64]]:
        kernel, features = self._kernel, block.features
        chunks = _chunks(features.offsets)
        chunks = chunks[self._random.permutation(len(chunks))]
        rows = features.common.arrays, features.own.arrays, chunks, block.clicked, block.row_weights
        found = _learn(self._state, self._rule, *rows, *kernel.terms, kernel.lanes)
        before = self._rows
        self._rows = self._rows + len(block.clicked)
        _move_towards(self._mean, kernel.weights, np.float32(1 - (before / self._rows) ** _RECENCY))
        return found

    def sums(self) -> list[NDArray[np.float32]]:
        """Each weight's change times the squared gradient that this task added to it, and that squared gradient."""
        added = self._state[1][:, : self._kernel.layout.width] - self._plan.squares
        return [np.clip(self._mean - self._start, -_MAX_CHANGE, _MAX_CHANGE) * added, added]


def _chunks(offsets: NDArray[np.int32]) -> NDArray[np.int32]:
    """(chunks, 3): a session, and a range of its rows."""
    lengths = np.diff(offsets)
    pieces = -(-lengths // _CHUNK)
    session = np.repeat(np.arange(len(lengths)), pieces)
    piece = np.arange(len(session)) - (np.cumsum(pieces) - pieces)[session]
    ends = (offsets[session] + number * lengths[session] // pieces[session] for number in (piece, piece + 1))
    return np.column_stack([session, *ends]).astype(np.int32)


@compiled
def _move_towards(mean: NDArray, weights: NDArray, share: np.float32) -> None:
    for row in range(len(mean)):
        for j in range(mean.shape[1]):
            mean[row, j] += share * (weights[row, j] - mean[row, j])


@compiled
def _learn(
    state: tuple,
    rule: tuple,
    common: tuple,
    own: tuple,
    chunks: NDArray,
    clicked: NDArray,
    row_weights: NDArray,
    regions: tuple,
    shared: bool,
    position: int,
    lanes: tuple,
) -> tuple[float, NDArray]:
    weights, (instalments, slopes, caution) = state[0], rule  # slopes: the brakes, a row's two, and a chunk's two
    (common_starts, common_indices, common_values), (own_starts, own_indices, own_values) = common, own
    logits, sigmoids = np.empty((_CHUNK, len(lanes))), np.empty((_CHUNK, len(lanes)))
    offsets = np.zeros(2, np.int32)
    probability = np.empty(len(clicked))
    loss = 0.0
    width = 2 * len(regions) + shared + (position > 0)

    def update(index: np.uint32, value: np.float32, weight: np.float32, which: int) -> None:
        share = weight * value * value * instalments[index]
        adagrad_step(state, index, slopes, which, (value, share, caution), lanes)

    for chunk in range(len(chunks)):
        session, start, stop = chunks[chunk, 0], chunks[chunk, 1], chunks[chunk, 2]
        tile = logits[: stop - start]
        offsets[1] = stop - start
        sides = (common_starts[session:], common_indices, common_values), (own_starts[start:], own_indices, own_values)
        forward(weights, sides[0], sides[1], offsets, 0, 1, tile, lanes)
        activate(tile, sigmoids, regions, shared)
        read_probabilities(tile, sigmoids, regions, position, probability[start:stop])
        loss += differentiate(tile, sigmoids, regions, shared, position, clicked[start:stop], row_weights[start:stop])
        total = np.float32(0)
        for j in range(len(lanes)):
            slopes[3, j] = slopes[4, j] = 0
        for row in range(start, stop):
            total += row_weights[row]
            per_weight = np.float32(1) / max(row_weights[row], np.float32(1e-30))
            for j in range(width):
                slope = np.float32(tile[row - start, j])
                slope = slope if abs(slope) > _NEGLIGIBLE else np.float32(0)
                slopes[1, j], slopes[2, j] = slope, slope * slope * per_weight
                slopes[3, j] += slope
                slopes[4, j] += slopes[2, j]
            for entry in range(np.uint64(own_starts[row]), np.uint64(own_starts[row + 1])):
                update(np.uint32(own_indices[entry]), own_values[entry], row_weights[row], 1)
        update(np.uint32(0), np.float32(1), total, 3)
        for entry in range(np.uint64(common_starts[session]), np.uint64(common_starts[session + 1])):
            ahead = common_indices[min(entry + np.uint64(8), np.uint64(len(common_indices) - 1))]
            prefetch_row(state[1], ahead, lanes)
            prefetch_row(state[2], ahead, lanes)
            update(np.uint32(common_indices[entry]), common_values[entry], total, 3)
    return loss, probability
