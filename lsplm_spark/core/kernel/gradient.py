"""One compiled pass over a block. A session's common features are read once and written once.

Logits and the loss are float64, so the line search sees no rounding. The gradient is summed in float32.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled, compiled_step
from lsplm_spark.core.kernel.logits import forward, upcoming
from lsplm_spark.core.kernel.mixture import activate, differentiate, read_probabilities, terms_of
from lsplm_spark.core.kernel.numbering import SplitBlock
from lsplm_spark.core.kernel.simd import aligned_zeros, load_row, narrowed, plus_scaled, prefetch_row, store_row
from lsplm_spark.core.packing import Packed, Packing

_TILE = 64  # impressions whose logits stay in the first-level cache


@dataclass(frozen=True)
class Tables:
    """Weights or a gradient, laid out for the compiled pass."""

    packing: Packing
    wide: NDArray[np.float32]  # (wide rows, padded width); a gradient's padding holds nothing of use
    narrow: NDArray[np.float32]  # (narrow rows,)

    @classmethod
    def zeros(cls, packing: Packing) -> "Tables":
        wide, narrow = packing.counts
        return cls(packing, aligned_zeros(wide, packing.layout.padded_width), np.zeros(narrow, np.float32))

    @classmethod
    def of(cls, packing: Packing, packed: Packed) -> "Tables":
        tables = cls.zeros(packing)
        tables.wide[:, : packing.layout.width], tables.narrow[:, None] = packing.tables(packed)
        return tables

    def packed(self) -> Packed:
        return self.packing.joined(self.wide[:, : self.packing.layout.width], self.narrow[:, None])


def evaluate(
    weights: Tables, block: SplitBlock, gradient: Tables | None, by: SplitBlock | None = None
) -> tuple[float, NDArray[np.float64]]:
    """The block's loss and click probabilities. Its gradient is added to `gradient`.

    That is by the block's own features, or by those of the same rows under another numbering.
    """
    layout, rows = weights.packing.layout, block.wide
    by, target = by or block, gradient or weights
    return _evaluate(
        ((weights.wide, weights.narrow), block.common, block.own),
        ((target.wide, target.narrow), by.common, by.own),
        gradient is not None,
        rows.features.offsets,
        rows.clicked,
        rows.row_weights,
        *terms_of(layout),
        layout.linear,
        (0,) * layout.padded_width,
    )


@compiled
def _evaluate(
    source: tuple,
    target: tuple,
    with_gradient: bool,
    offsets: NDArray,
    clicked: NDArray,
    row_weights: NDArray,
    regions: tuple,
    shared: bool,
    position: int,
    linear: int,
    lanes: tuple,
) -> tuple[float, NDArray]:
    """`source` and `target` each hold a table, common rows and own rows. Each of those is a pair: wide, and narrow."""
    (weights, common, own), (gradient, by_common, by_own) = source, target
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
        forward(weights[0], common[0], own[0], offsets, first, last, tile, lanes)
        _forward_narrow(weights[1], common[1], own[1], offsets, first, last, tile, linear)
        activate(tile, sigmoids, regions, shared)
        read_probabilities(tile, sigmoids, regions, position, probability[start:stop])
        loss += differentiate(tile, sigmoids, regions, shared, position, clicked[start:stop], row_weights[start:stop])
        if with_gradient:
            _backward(gradient[0], by_common[0], by_own[0], offsets, first, last, tile, lanes)
            _backward_narrow(gradient[1], by_common[1], by_own[1], offsets, first, last, tile, linear)
    return loss, probability


@compiled_step
def _forward_narrow(
    weights: NDArray, common: tuple, own: tuple, offsets: NDArray, first: int, last: int, tile: NDArray, linear: int
) -> None:
    def product(side: tuple, row: int) -> float:
        starts, indices, values = side
        total = 0.0
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            total += np.float64(values[entry]) * weights[np.uint32(indices[entry])]
        return total

    for session in range(first, last):
        base = product(common, session)
        for row in range(offsets[session], offsets[session + 1]):
            tile[row - offsets[first], linear] += base + product(own, row)


@compiled_step
def _backward(
    gradient: NDArray, common: tuple, own: tuple, offsets: NDArray, first: int, last: int, tile: NDArray, lanes: tuple
) -> None:
    """Add to `gradient`, given in `tile` the derivatives by the logits of sessions `first` to `last`."""

    def add(side: tuple, row: int, derivatives: NDArray) -> None:
        starts, indices, values = side
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            prefetch_row(gradient, upcoming(indices, entry), lanes)
            index = indices[entry]
            store_row(gradient, index, plus_scaled(load_row(gradient, index, lanes), values[entry], derivatives))

    for session in range(first, last):
        start, stop = offsets[session], offsets[session + 1]
        total = narrowed(load_row(tile, start - offsets[first], lanes))
        for row in range(start, stop):
            derivatives = narrowed(load_row(tile, row - offsets[first], lanes))
            total = plus_scaled(total, row > start, derivatives)
            add(own, row, derivatives)
        store_row(gradient, 0, plus_scaled(load_row(gradient, 0, lanes), 1.0, total))
        add(common, session, total)


@compiled_step
def _backward_narrow(
    gradient: NDArray, common: tuple, own: tuple, offsets: NDArray, first: int, last: int, tile: NDArray, linear: int
) -> None:
    def add(side: tuple, row: int, derivative: np.float32) -> None:
        starts, indices, values = side
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            gradient[np.uint32(indices[entry])] += values[entry] * derivative

    for session in range(first, last):
        total = np.float32(0)
        for row in range(offsets[session], offsets[session + 1]):
            derivative = np.float32(tile[row - offsets[first], linear])
            total += derivative
            add(own, row, derivative)
        add(common, session, total)
