"""The model's formula: from a tile of logits to click probabilities, the loss and its derivatives.

A tile is (impressions, padded width), float64, with the columns of `Layout`. Each function works in place.
`regions` is a tuple of that length, so that the number is known when the loops over regions are compiled.
"""

import math

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled_step
from lsplm_spark.core.layout import Layout

_LIMIT = 300.0  # exp(300) squared still fits a float64, so no product below overflows or vanishes
_TAYLOR = tuple(1 / math.factorial(power) for power in range(9, -1, -1))
_LN2 = math.log(2)


def terms_of(layout: Layout) -> tuple[tuple, bool, int]:
    """The arguments `regions`, `shared` and `position`."""
    return (0,) * layout.regions, layout.shared, layout.width - 1 if layout.position else 0


@compiled_step
def _exponentiate_negated(values: NDArray) -> None:
    """`exp(-values)` to 1e-11. The C library's exp would keep this loop from being vectorised."""
    for i in range(len(values)):
        x = min(max(-values[i], -_LIMIT), _LIMIT)
        twos = np.rint(x * (1 / _LN2))
        rest = x - twos * _LN2
        series = 0.0
        for coefficient in _TAYLOR:
            series = series * rest + coefficient
        values[i] = series * np.int64((np.int64(np.int32(twos)) + 1023) << 52).view(np.float64)


@compiled_step
def activate(tile: NDArray, sigmoids: NDArray, regions: tuple, shared: bool) -> None:
    """Leave the gate's unnormalised shares and the others' `exp(-z)` in `tile`, and `sigmoid(z)` in `sigmoids`."""
    m = len(regions)
    for row in range(len(tile)):
        highest = tile[row, 0]
        for j in range(m):
            highest = max(highest, tile[row, j])
        shift = tile[row, m + m] if shared else 0.0
        for j in range(m):
            tile[row, j] = highest - tile[row, j]
            tile[row, m + j] += shift
    flat, flat_sigmoids = tile.reshape(-1), sigmoids.reshape(-1)
    _exponentiate_negated(flat)
    for i in range(len(flat)):
        flat_sigmoids[i] = 1.0 / (1.0 + flat[i])


@compiled_step
def _mix(tile: NDArray, sigmoids: NDArray, row: int, regions: tuple) -> tuple[float, float, float]:
    """The gate's normaliser, relevance, and one minus relevance, summed apart to stay exact near 1."""
    m = len(regions)
    total = 0.0
    hit = 0.0
    miss = 0.0
    for j in range(m):
        share = tile[row, j] * sigmoids[row, m + j]
        total += tile[row, j]
        hit += share
        miss += share * tile[row, m + j]
    return total, hit / total, miss / total


@compiled_step
def read_probabilities(tile: NDArray, sigmoids: NDArray, regions: tuple, position: int, out: NDArray) -> None:
    """Write an activated tile's click probabilities. `position` is that term's column, or 0 without one."""
    for row in range(len(tile)):
        relevance = min(_mix(tile, sigmoids, row, regions)[1], 1.0)
        out[row] = relevance * sigmoids[row, position] if position else relevance


@compiled_step
def differentiate(
    tile: NDArray,
    sigmoids: NDArray,
    regions: tuple,
    shared: bool,
    position: int,
    clicked: NDArray,
    row_weights: NDArray,
) -> float:
    """Return an activated tile's loss, and overwrite the tile with the loss's derivatives by the logits."""
    m = len(regions)
    loss = 0.0
    for row in range(len(tile)):
        total, hit, miss = _mix(tile, sigmoids, row, regions)
        seen = sigmoids[row, position] if position else 1.0
        unseen = seen * tile[row, position] if position else 0.0
        y = 1.0 if clicked[row] else 0.0
        likelihood = seen * hit if clicked[row] else unseen + seen * miss
        loss -= row_weights[row] * math.log(likelihood)
        pull = row_weights[row] * seen / likelihood
        matched = y * hit + (1.0 - y) * miss
        to_shared = 0.0
        for j in range(m):
            share = tile[row, j] * (pull / total)
            yes = sigmoids[row, m + j]
            no = yes * tile[row, m + j]
            to_expert = share * yes * no * (1.0 - 2.0 * y)
            tile[row, j] = share * (matched - y * yes - (1.0 - y) * no)
            tile[row, m + j] = to_expert
            to_shared += to_expert
        if shared:
            tile[row, m + m] = to_shared
        if position:
            tile[row, position] = pull * unseen * hit * (1.0 - 2.0 * y)
    return loss
