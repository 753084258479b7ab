"""From sparse rows to logits and click probabilities. A session's common features are read once."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import SessionBlock
from lsplm_spark.core.kernel.compiled import compiled, compiled_step
from lsplm_spark.core.kernel.mixture import activate, read_probabilities, terms_of
from lsplm_spark.core.kernel.simd import aligned_zeros, load_row, plus_scaled, prefetch_row, store_row, widened
from lsplm_spark.core.layout import Layout, Weights

_LOOKAHEAD = 64  # entries between the prefetch of a row and its use


@dataclass(frozen=True)
class Prediction:
    probability: NDArray[np.float64]  # (impressions,)
    shares: NDArray[np.float64]  # (impressions, regions) the gate
    experts: NDArray[np.float64]  # (impressions, regions) each region's click probability


class Kernel:
    """A set of weights, laid out for scoring."""

    def __init__(self, layout: Layout, weights: Weights) -> None:
        self.layout = layout
        self.weights = aligned_zeros(len(weights), layout.padded_width)
        self.weights[:, : layout.width] = weights
        self.lanes = (0,) * layout.padded_width
        self.terms = terms_of(layout)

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
                logits = plus_scaled(logits, values[entry], widened(load_row(weights, rows[entry], lanes)))
            entry += 1
        store_row(tile, place % len(tile), logits)


@compiled_step
def forward(
    weights: NDArray, common: tuple, own: tuple, offsets: NDArray, first: int, last: int, tile: NDArray, lanes: tuple
) -> None:
    """Write the logits of sessions `first` to `last` into `tile`."""
    (common_starts, common_indices, common_values), (own_starts, own_indices, own_values) = common, own
    for session in range(first, last):
        base = widened(load_row(weights, 0, lanes))
        for entry in range(np.uint64(common_starts[session]), np.uint64(common_starts[session + 1])):
            prefetch_row(weights, upcoming(common_indices, entry), lanes)
            base = plus_scaled(base, common_values[entry], widened(load_row(weights, common_indices[entry], lanes)))
        for row in range(offsets[session], offsets[session + 1]):
            logits = base
            for entry in range(np.uint64(own_starts[row]), np.uint64(own_starts[row + 1])):
                prefetch_row(weights, upcoming(own_indices, entry), lanes)
                logits = plus_scaled(logits, own_values[entry], widened(load_row(weights, own_indices[entry], lanes)))
            store_row(tile, row - offsets[first], logits)


@compiled_step
def upcoming(indices: NDArray, entry: np.uint64) -> int:
    return indices[min(entry + np.uint64(_LOOKAHEAD), np.uint64(len(indices) - 1))]
