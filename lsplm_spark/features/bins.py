"""Quantile bins that stay useful when most values are equal."""

import numpy as np
from numpy.typing import NDArray

Edges = tuple[float, ...]

USUAL_BINS, MOST_BINS = 16, 256
_RESOLUTIONS = 4, USUAL_BINS, 64, MOST_BINS
_CLICKS_A_BIN = 20  # that a finer resolution than the usual one needs; with fewer it only adds noise


def nested_edges(values: NDArray[np.float64], counts: NDArray[np.float64], clicks: float) -> list[Edges]:
    """At each resolution that so many `clicks` support, coarsest first. Each one's edges are among the next one's."""
    resolutions = [bins for bins in _RESOLUTIONS if bins <= max(USUAL_BINS, clicks / _CLICKS_A_BIN)]
    levels = [bin_edges(values, counts, resolutions.pop())]
    for bins in reversed(resolutions):
        finer = levels[0]
        sizes = np.bincount(np.searchsorted(finer, values, "right"), counts, len(finer) + 1).astype(np.float64)
        cuts = bin_edges(np.arange(len(sizes), dtype=np.float64), sizes, bins)  # each between two bins' numbers
        levels.insert(0, tuple(finer[int(cut)] for cut in cuts))
    while len(levels) > 1 and levels[-1] == levels[-2]:
        levels.pop()
    return levels


def bin_edges(values: NDArray[np.float64], counts: NDArray[np.float64], bins: int) -> Edges:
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
    if (excess := int(cut.sum()) + 1 - MOST_BINS) > 0:
        return bin_edges(values, counts, bins - max(excess // 2, 1))
    lower = values[:-1][cut]
    upper = values[1:][cut]
    return tuple(np.maximum(lower / 2 + upper / 2, np.nextafter(lower, np.inf)).tolist())
