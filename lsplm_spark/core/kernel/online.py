"""The compiled loop that learns row by row. docs/model.md has the formulas.

A **state** has four rows for each feature, side by side so that they share cache lines. Like a block's sparse rows,
it comes as a pair: of the wide features, and of the narrow ones.
"""

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled, compiled_step
from lsplm_spark.core.kernel.mixture import activate, differentiate, read_probabilities
from lsplm_spark.core.kernel.simd import load_row, plus_scaled, prefetch_row, scaled, stepped, store_row, widened

WEIGHT, STEP, CURVATURE, L2 = range(4)  # the last is the penalty for each unit of the feature's energy
CHUNK = 12  # a session's common weights get one update from this many of its rows
TINY = np.float32(1e-12)  # the square of a smaller derivative would be subnormal, which is slow


@compiled
def learn(
    state: tuple,
    common: tuple,
    own: tuple,
    chunks: NDArray,
    clicked: NDArray,
    row_weights: NDArray,
    regions: tuple,
    shared: bool,
    position: int,
    linear: int,
    probability: NDArray,
    lanes: tuple,
) -> float:
    """`chunks` is (chunks, 3): a session, and a range of its rows. Returns their loss, and writes their `probability`."""
    logits, sigmoids = np.empty((CHUNK, len(lanes))), np.empty((CHUNK, len(lanes)))
    # Of each row's own features, and last of the common ones.
    sums, reach, slopes, curvatures = np.zeros((4, CHUNK + 1, len(lanes)), np.float32)
    scratch = logits, sigmoids, sums, reach, slopes, curvatures
    rows = common, own, clicked, row_weights, probability
    return _learn(state, rows, chunks, scratch, regions, shared, position, linear, lanes)


@compiled_step
def _learn(
    state: tuple,
    rows: tuple,
    chunks: NDArray,
    scratch: tuple,
    regions: tuple,
    shared: bool,
    position: int,
    linear: int,
    lanes: tuple,
) -> float:
    wide, narrow = state
    common, own, clicked, row_weights, probability = rows
    logits, sigmoids, sums, reach, slopes, curvatures = scratch

    def read(side: tuple, row: int, place: int, intercept: float) -> None:
        """A row's part of the logits, and how far its features' steps move them for each unit of derivative."""
        starts, indices, values = side[0]
        total, moved = scaled(intercept, load_row(wide, WEIGHT, lanes)), scaled(intercept, load_row(wide, STEP, lanes))
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            at, value = 4 * indices[entry], values[entry]
            total = plus_scaled(total, value, load_row(wide, at + WEIGHT, lanes))
            moved = plus_scaled(moved, value * value, load_row(wide, at + STEP, lanes))
            prefetch_row(wide, at + CURVATURE, lanes)
            prefetch_row(wide, at + L2, lanes)
        store_row(sums, place, total)
        store_row(reach, place, moved)
        starts, indices, values = side[1]
        linear_total = linear_moved = np.float32(0)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            feature, value = np.uint32(indices[entry]), values[entry]
            linear_total += value * narrow[feature, WEIGHT]
            linear_moved += value * value * narrow[feature, STEP]
        sums[place, linear] += linear_total
        reach[place, linear] += linear_moved

    def update_wide(at: int, value: np.float32, weight: np.float32, slope: NDArray, curvature: NDArray) -> None:
        ridge = scaled(weight * value * value, load_row(wide, at + L2, lanes))
        weights, steps = load_row(wide, at + WEIGHT, lanes), load_row(wide, at + STEP, lanes)
        store_row(wide, at + WEIGHT, stepped(weights, steps, scaled(value, slope), ridge))
        store_row(wide, at + CURVATURE, plus_scaled(load_row(wide, at + CURVATURE, lanes), value * value, curvature))

    def update(side: tuple, row: int, place: int, weight: np.float32) -> None:
        starts, indices, values = side[0]
        slope, curvature = load_row(slopes, place, lanes), load_row(curvatures, place, lanes)
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            update_wide(4 * indices[entry], values[entry], weight, slope, curvature)
        starts, indices, values = side[1]
        linear_slope, linear_curvature = slopes[place, linear], curvatures[place, linear]
        for entry in range(np.uint64(starts[row]), np.uint64(starts[row + 1])):
            feature, value = np.uint32(indices[entry]), values[entry]
            ridge, step = weight * value * value * narrow[feature, L2], narrow[feature, STEP]
            pull = value * linear_slope + ridge * narrow[feature, WEIGHT]
            narrow[feature, WEIGHT] -= step * pull / (np.float32(1) + step * ridge)
            narrow[feature, CURVATURE] += value * value * linear_curvature

    def overshoot(features: int, place: int) -> np.float32:
        """How far those features' steps would move a row towards its own optimum."""
        total = np.float32(0)
        for j in range(len(lanes)):
            total += reach[features, j] * curvatures[place, j]
        return total

    loss = 0.0
    for chunk in range(len(chunks)):
        session, start, stop = chunks[chunk, 0], chunks[chunk, 1], chunks[chunk, 2]
        tile = logits[: stop - start]
        read(common, session, CHUNK, 1.0)
        for place in range(len(tile)):
            read(own, start + place, place, 0.0)
            both = plus_scaled(load_row(sums, CHUNK, lanes), 1.0, load_row(sums, place, lanes))
            store_row(tile, place, widened(both))
        activate(tile, sigmoids, regions, shared)
        read_probabilities(tile, sigmoids, regions, position, probability[start:stop])
        loss += differentiate(tile, sigmoids, regions, shared, position, clicked[start:stop], row_weights[start:stop])
        _find_curvatures(tile, probability[start:stop], clicked[start:stop], row_weights[start:stop], scratch, lanes)

        by_common = np.float32(0)
        for place in range(len(tile)):
            by_common += overshoot(CHUNK, place)
        chunk_weight = np.float32(0)
        chunk_slope = chunk_curvature = scaled(0.0, load_row(wide, STEP, lanes))
        for place in range(len(tile)):
            # The trapezoid rule's factor. With it, many features or a heavy row cannot overshoot.
            damping = np.float32(2) / (np.float32(2) + by_common + overshoot(place, place))
            slope = scaled(damping, load_row(slopes, place, lanes))
            store_row(slopes, place, slope)
            update(own, start + place, place, damping * row_weights[start + place])
            chunk_weight += damping * row_weights[start + place]
            chunk_slope = plus_scaled(chunk_slope, 1.0, slope)
            chunk_curvature = plus_scaled(chunk_curvature, 1.0, load_row(curvatures, place, lanes))
        store_row(slopes, CHUNK, chunk_slope)
        store_row(curvatures, CHUNK, chunk_curvature)
        update_wide(0, np.float32(1), chunk_weight, chunk_slope, chunk_curvature)
        update(common, session, CHUNK, chunk_weight)
    return loss


@compiled_step
def _find_curvatures(
    derivatives: NDArray, probability: NDArray, clicked: NDArray, row_weights: NDArray, scratch: tuple, lanes: tuple
) -> None:
    """Write the derivatives as float32, and Fisher's curvature: the squared derivative, as its mean over both labels."""
    slopes, curvatures = scratch[4], scratch[5]
    for row in range(len(derivatives)):
        likelihood = probability[row] if clicked[row] else 1 - probability[row]
        factor = likelihood / (row_weights[row] * (1 - likelihood) + TINY)
        for j in range(len(lanes)):
            derivative = derivatives[row, j] * (abs(derivatives[row, j]) > TINY)
            slopes[row, j] = derivative
            curvatures[row, j] = factor * derivative**2
