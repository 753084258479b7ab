"""Measuring features and row weights in units of their own size, so that learnt penalties do not depend on it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.census import Census, Totals
from lsplm_spark.core.progress import Solution
from lsplm_spark.core.start import Parent

_ORDINARY = 1 / 32, 2.0  # such as the values of an array's elements, which are small on purpose


def units_of(census: Census) -> NDArray[np.float32] | None:
    """(rows,) with the unit of the row weights first. None where all features' are 1."""
    units = unit_for(census.magnitude)
    units[0] = census.magnitude[0]
    return None if (units == 1).all() and not census.partial else units


def unit_for(size: NDArray[np.float64]) -> NDArray[np.float32]:
    return np.where((size > 0) & ((size < _ORDINARY[0]) | (size > _ORDINARY[1])), size, 1).astype(np.float32)


def census_in(units: NDArray[np.float32] | None, census: Census) -> Census:
    if units is None:
        return census
    weight, scale = float(units[0]), np.insert(units[1:].astype(np.float64), 0, 1)
    training, validation = (
        Totals(part.sums / scale / weight, part.energy / scale**2 / weight, part.clicks / weight)
        for part in (census.training, census.validation)
    )
    return replace(census, training=training, validation=validation)


def parent_in_units(census: Census, parent: Parent) -> Parent:
    _, here, there = np.intersect1d(census.ids[1:], parent.ids[1:], assume_unique=True, return_indices=True)
    weights = parent.weights.copy()
    weights[there + 1] *= unit_for(census.magnitude[here + 1])[:, None]
    return replace(parent, weights=weights)


def in_raw_units(units: NDArray[np.float32] | None, solution: Solution) -> Solution:
    if units is None:
        return solution
    best = solution.best
    weights = best.weights.copy()
    weights[1:] /= units[best.rows[1:], None]
    baseline, forecast = (inner and in_raw_units(units, inner) for inner in (solution.baseline, solution.forecast))
    return replace(solution, best=replace(best, weights=weights), baseline=baseline, forecast=forecast)
