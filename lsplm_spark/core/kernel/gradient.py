"""One compiled pass over a block. A session's common features are read once and written once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import DTypeLike, NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock, SessionBlock
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.mixture import activate, differentiate, read_probabilities
from lsplm_spark.core.kernel.simd import load_row, plus_scaled, prefetch_row, store_row
from lsplm_spark.core.layout import Layout, Rows, Weights

_TILE = 64  # impressions whose logits stay in the first-level cache
_LOOKAHEAD = 64  # entries between the prefetch of a row and its use


@dataclass(frozen=True)
class Prediction:
    probability: NDArray[np.float64]  # (impressions,)
    shares: NDArray[np.float64]  # (impressions, regions) the gate
    experts: NDArray[np.float64]  # (impressions, regions) each region's click probability


class Kernel:
    """A set of weights, laid out for the compiled pass."""

    def __init__(self, layout: Layout, weights: Weights, rows: Rows | None = None, size: int | None = None) -> None:
        """With `rows`, the weights are those rows of a matrix of `size` rows that is otherwise zero."""
        self.layout = layout
        self.weights = aligned_zeros(size or len(weights), layout.padded_width, np.float32)
        self.weights[slice(None) if rows is None else rows, : layout.width] = weights
        self.lanes = (0,) * layout.padded_width
        self.terms = (0,) * layout.regions, layout.shared, layout.width - 1 if layout.position else 0

    def new_gradient(self) -> NDArray[np.float64]:
        """(rows, padded width) zeros for `evaluate`. The padding ends up holding nothing of use."""
        return aligned_zeros(len(self.weights), self.layout.padded_width, np.float64)

    def evaluate(
        self, block: LabelledBlock, gradient: NDArray[np.float64] | None, by: SessionBlock | None = None
    ) -> tuple[float, NDArray[np.float64]]:
        """The block's loss and click probabilities. Its gradient is added to `gradient`.

        That is by the block's own features, or by those of the same rows under another numbering.
        """
        by = by or block.features
        features = block.features
        target = (False, np.empty((0, 0))) if gradient is None else (True, gradient)
        sparse = features.common.arrays, features.own.arrays, features.offsets
        labels = block.clicked, block.row_weights
        return _evaluate(
            self.weights, *sparse, *labels, *self.terms, *target, (by.common.arrays, by.own.arrays), self.lanes
        )

    def logits(self, block: SessionBlock) -> NDArray[np.float64]:
        """(impressions, padded width), with the intercepts."""
        tile = np.empty((block.impressions, self.layout.padded_width))
        sparse = block.common.arrays, block.own.arrays, block.offsets
        forward(self.weights, *sparse, 0, len(block.offsets) - 1, tile, self.lanes)
        return tile

    def probabilities(self, logits: NDArray[np.float64]) -> NDArray[np.float64]:
        """It overwrites the logits."""
        return _activated(logits, *self.terms)[0]

    def predict(self, block: SessionBlock) -> Prediction:
        probability, sigmoids = _activated(tile := self.logits(block), *self.terms)
        gate = tile[:, self.layout.gate]
        return Prediction(probability, gate / gate.sum(axis=1, keepdims=True), sigmoids[:, self.layout.experts])


@compiled
def _activated(tile: NDArray, regions: tuple, shared: bool, position: int) -> tuple[NDArray, NDArray]:
    sigmoids = np.empty_like(tile)
    probability = np.empty(len(tile))
    activate(tile, sigmoids, regions, shared)
    read_probabilities(tile, sigmoids, regions, position, probability)
    return probability, sigmoids


@compiled
def add_weights(weights: NDArray, counts: NDArray, rows: NDArray, values: NDArray, tile: NDArray, lanes: tuple) -> None:
    """Add features that are stored column by column. `counts` runs over the tile's rows once for each column."""
    entry = 0
    for place, count in enumerate(counts):
        logits = load_row(tile, place % len(tile), lanes)
        for _ in range(count):
            if rows[entry] >= 0:
                logits = plus_scaled(logits, values[entry], load_row(weights, rows[entry], lanes))
            entry += 1
        store_row(tile, place % len(tile), logits)


def aligned_zeros(rows: int, width: int, dtype: DTypeLike) -> NDArray:
    """Zeros that start on a cache line, so that a row spans as few lines as it can."""
    flat = np.zeros(rows * width + 16, dtype)
    skip = -flat.ctypes.data % 64 // flat.itemsize
    return flat[skip : skip + rows * width].reshape(rows, width)


@compiled
def forward(
    weights: NDArray, common: tuple, own: tuple, offsets: NDArray, first: int, last: int, tile: NDArray, lanes: tuple
) -> None:
    """Write the logits of sessions `first` to `last` into `tile`."""
    (common_starts, common_indices, common_values), (own_starts, own_indices, own_values) = common, own
    for session in range(first, last):
        base = load_row(weights, 0, lanes)
        for entry in range(np.uint64(common_starts[session]), np.uint64(common_starts[session + 1])):
            prefetch_row(weights, _upcoming(common_indices, entry), lanes)
            base = plus_scaled(base, common_values[entry], load_row(weights, common_indices[entry], lanes))
        for row in range(offsets[session], offsets[session + 1]):
            logits = base
            for entry in range(np.uint64(own_starts[row]), np.uint64(own_starts[row + 1])):
                prefetch_row(weights, _upcoming(own_indices, entry), lanes)
                logits = plus_scaled(logits, own_values[entry], load_row(weights, own_indices[entry], lanes))
            store_row(tile, row - offsets[first], logits)


@compiled
def _backward(
    gradient: NDArray, common: tuple, own: tuple, offsets: NDArray, first: int, last: int, tile: NDArray, lanes: tuple
) -> None:
    """Add to `gradient`, given in `tile` the derivatives by the logits of sessions `first` to `last`."""
    (common_starts, common_indices, common_values), (own_starts, own_indices, own_values) = common, own
    for session in range(first, last):
        start = offsets[session]
        stop = offsets[session + 1]
        total = load_row(tile, start - offsets[first], lanes)
        for row in range(start, stop):
            derivatives = load_row(tile, row - offsets[first], lanes)
            total = plus_scaled(total, row > start, derivatives)
            for entry in range(np.uint64(own_starts[row]), np.uint64(own_starts[row + 1])):
                prefetch_row(gradient, _upcoming(own_indices, entry), lanes)
                index = own_indices[entry]
                store_row(
                    gradient, index, plus_scaled(load_row(gradient, index, lanes), own_values[entry], derivatives)
                )
        store_row(gradient, 0, plus_scaled(load_row(gradient, 0, lanes), 1.0, total))
        for entry in range(np.uint64(common_starts[session]), np.uint64(common_starts[session + 1])):
            prefetch_row(gradient, _upcoming(common_indices, entry), lanes)
            index = common_indices[entry]
            store_row(gradient, index, plus_scaled(load_row(gradient, index, lanes), common_values[entry], total))


@compiled
def _upcoming(indices: NDArray, entry: np.uint64) -> int:
    return indices[min(entry + np.uint64(_LOOKAHEAD), np.uint64(len(indices) - 1))]


@compiled
def _evaluate(
    weights: NDArray,
    common: tuple,
    own: tuple,
    offsets: NDArray,
    clicked: NDArray,
    row_weights: NDArray,
    regions: tuple,
    shared: bool,
    position: int,
    with_gradient: bool,
    gradient: NDArray,
    by: tuple,
    lanes: tuple,
) -> tuple[float, NDArray]:
    sessions = len(offsets) - 1
    longest = 0
    for session in range(sessions):
        longest = max(longest, offsets[session + 1] - offsets[session])
    logits = np.empty((_TILE + longest, len(lanes)))
    sigmoids = np.empty_like(logits)
    probability = np.empty(len(clicked))
    loss = 0.0
    last = np.int64(0)
    while last < sessions:
        first = last
        while last < sessions and offsets[last] - offsets[first] < _TILE:
            last += 1
        start, stop = offsets[first], offsets[last]
        tile = logits[: stop - start]
        forward(weights, common, own, offsets, first, last, tile, lanes)
        activate(tile, sigmoids, regions, shared)
        read_probabilities(tile, sigmoids, regions, position, probability[start:stop])
        loss += differentiate(tile, sigmoids, regions, shared, position, clicked[start:stop], row_weights[start:stop])
        if with_gradient:
            _backward(gradient, by[0], by[1], offsets, first, last, tile, lanes)
    return loss, probability
