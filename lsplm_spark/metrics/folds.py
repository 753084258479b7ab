"""Standard errors that allow for sessions: whole sessions are dealt into folds, between which a figure varies."""

import math

import numpy as np
from numpy.typing import NDArray

FOLDS = 40
FEWEST_FOLDS = 5


def folds_of(draws: NDArray[np.float64]) -> NDArray[np.int64]:
    """By the low digits of a session's draw, so that the rows below any bound fill all folds."""
    return (draws * 2**30).astype(np.int64) % FOLDS


def standard_error(weights: NDArray, sums: NDArray) -> float:
    """Of `sums.sum() / weights.sum()`, where each has an entry for each fold. Infinite with too few folds."""
    if (folds := np.count_nonzero(weights)) < FEWEST_FOLDS:
        return math.inf
    deviations = sums - weights * sums.sum() / weights.sum()
    return math.sqrt(deviations @ deviations * folds / (folds - 1)) / float(weights.sum())
