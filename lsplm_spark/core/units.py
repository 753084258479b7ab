"""Measuring features and row weights in units of their own size, so that learnt penalties do not depend on it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.census import Census, Totals
from lsplm_spark.core.progress import Solution

_ORDINARY = 1 / 32, 2.0  # such as the values of an array's elements, which are small on purpose


def units_of(census: Census) -> NDArray[np.float32] | None:
    """(rows,) with the unit of the row weights first. None where all are 1."""
    size = census.magnitude
    units = np.where((size > 0) & ((size < _ORDINARY[0]) | (size > _ORDINARY[1])), size, 1).astype(np.float32)
    units[0] = size[0]
    return None if (units == 1).all() else units


def census_in(units: NDArray[np.float32], census: Census) -> Census:
    weight, scale = float(units[0]), np.insert(units[1:].astype(np.float64), 0, 1)
    training, validation = (
        Totals(part.sums / scale / weight, part.energy / scale**2 / weight, part.clicks / weight)
        for part in (census.training, census.validation)
    )
    return replace(census, training=training, validation=validation)


def in_raw_units(units: NDArray[np.float32], solution: Solution) -> Solution:
    best = solution.best
    weights = best.weights.copy()
    weights[1:] /= units[best.rows[1:], None]
    baseline, forecast = (inner and in_raw_units(units, inner) for inner in (solution.baseline, solution.forecast))
    return replace(solution, best=replace(best, weights=weights), baseline=baseline, forecast=forecast)
