"""Quantile bins that stay useful when most values are equal."""

import numpy as np
from numpy.typing import NDArray


def bin_edges(values: NDArray[np.float64], counts: NDArray[np.float64], bins: int) -> tuple[float, ...]:
    """Edges for distinct, ascending, finite `values` that occur `counts` times.

    A value as frequent as a whole bin gets a bin to itself, and the other values share the other bins evenly.
    An edge lies halfway between two values, so a value's bin does not hang on its last digit.
    """
    heavy = np.zeros(len(values), bool)
    share = 0.0
    while not heavy.all():
        share = counts[~heavy].sum() / max(bins - heavy.sum(), 1)
        grown = heavy | (counts >= share)
        if grown.sum() == heavy.sum():
            break
        heavy = grown
    light = np.where(heavy, 0.0, counts)
    quantile = np.floor((np.cumsum(light) - light / 2) / (share or 1.0))
    cut = heavy[1:] | heavy[:-1] | (quantile[1:] != quantile[:-1])
    lower = values[:-1][cut]
    upper = values[1:][cut]
    return tuple(np.maximum(lower / 2 + upper / 2, np.nextafter(lower, np.inf)).tolist())[:255]
