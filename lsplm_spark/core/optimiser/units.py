"""Measuring features and row weights in units of their own size, so that learnt penalties do not depend on it."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.optimiser.progress import Solution
from lsplm_spark.core.optimiser.start import Parent
from lsplm_spark.core.optimiser.vocabulary import Totals, Vocabulary

_ORDINARY = 1 / 32, 2.0  # such as the values of an array's elements, which are small on purpose


def units_of(vocabulary: Vocabulary) -> NDArray[np.float32] | None:
    """(rows,) with the unit of the row weights first. None where all features' are 1."""
    units = unit_for(vocabulary.magnitude)
    units[0] = vocabulary.magnitude[0]
    return None if (units == 1).all() and not vocabulary.partial else units


def unit_for(size: NDArray[np.float64]) -> NDArray[np.float32]:
    return np.where((size > 0) & ((size < _ORDINARY[0]) | (size > _ORDINARY[1])), size, 1).astype(np.float32)


def vocabulary_in(units: NDArray[np.float32] | None, vocabulary: Vocabulary) -> Vocabulary:
    if units is None:
        return vocabulary
    weight = float(units[0])
    scale = np.insert(units[1:].astype(np.float64), 0, 1)
    training, validation = (
        Totals(part.sums / scale / weight, part.energy / scale**2 / weight, part.clicks / weight)
        for part in (vocabulary.training, vocabulary.validation)
    )
    return replace(vocabulary, training=training, validation=validation)


def parent_in_units(vocabulary: Vocabulary, parent: Parent) -> Parent:
    _, here, there = np.intersect1d(vocabulary.ids[1:], parent.ids[1:], assume_unique=True, return_indices=True)
    weights = parent.weights.copy()
    weights[there + 1] *= unit_for(vocabulary.magnitude[here + 1])[:, None]
    return replace(parent, weights=weights)


def in_raw_units(units: NDArray[np.float32] | None, solution: Solution) -> Solution:
    if units is None:
        return solution
    best = solution.best
    weights = best.weights.copy()
    weights[1:] /= units[best.rows[1:], None]
    baseline, forecast = (inner and in_raw_units(units, inner) for inner in (solution.baseline, solution.forecast))
    return replace(solution, best=replace(best, weights=weights), baseline=baseline, forecast=forecast)
