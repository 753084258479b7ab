"""Aggregated rows, which count impressions and clicks."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.features.values.row_hashes import mixed, uniform

_MOST = 2**53  # a float holds no larger count exactly


def are_counts(clicks: NDArray[np.float64], shown: NDArray[np.float64]) -> NDArray[np.bool_]:
    are_whole = (clicks == np.rint(clicks)) & (shown == np.rint(shown))
    return are_whole & (clicks >= 0) & (clicks <= shown) & (shown < _MOST)


def binomial_split(
    counts: NDArray[np.int64], seeds: NDArray[np.int64], bounds: NDArray[np.float64]
) -> NDArray[np.int64]:
    """(rows, len(bounds) - 1): if each impression had a uniform draw of its own, how many fall between the bounds."""
    from scipy.stats import binom  # it takes half a second to import, and few logs need it

    left = counts
    found = []
    for place, (low, high) in enumerate(pairwise(bounds)):
        quantiles = np.maximum(uniform(mixed(seeds, np.full(len(seeds), place))), 2.0**-41)
        found.append(binom.ppf(quantiles, left, (high - low) / (1 - low)).astype(np.int64))
        left = left - found[-1]
    return np.column_stack(found)
