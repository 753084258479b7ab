"""Quantile bins that stay useful when most values are equal."""

from itertools import pairwise

import numpy as np
from numpy.typing import NDArray

Edges = tuple[float, ...]

USUAL_BINS, MOST_BINS = 16, 256
_RESOLUTIONS = 4, USUAL_BINS, 64, MOST_BINS
_CLICKS_A_BIN = 20  # that a finer resolution than the usual one needs; with fewer it only adds noise
_AMPLE_CLICKS = 1_000  # a bin that has so many need not borrow from a coarser one


def nested_edges(values: NDArray[np.float64], counts: NDArray[np.float64], clicks: float) -> dict[int, Edges]:
    """By each resolution of use with so many `clicks`, coarsest first. Each one's edges are among the next one's."""
    resolutions = [bins for bins in _RESOLUTIONS if bins <= max(USUAL_BINS, clicks / _CLICKS_A_BIN)]
    levels = {resolutions[-1]: bin_edges(values, counts, resolutions[-1])}
    for finer, bins in pairwise(reversed(resolutions)):
        edges = levels[min(levels)]
        if bins == USUAL_BINS or clicks / finer < _AMPLE_CLICKS:
            sizes = np.bincount(np.searchsorted(edges, values, "right"), counts, len(edges) + 1).astype(np.float64)
            cuts = bin_edges(np.arange(len(sizes), dtype=np.float64), sizes, bins)  # each between two bins' numbers
            levels[bins] = tuple(edges[int(cut)] for cut in cuts)
    return dict(sorted(levels.items()))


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
