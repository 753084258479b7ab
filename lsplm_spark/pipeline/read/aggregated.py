"""Aggregated rows, with counts of impressions and clicks, as the rows that they stand for."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

# A row's clicks, and its other impressions, each become at most this many rows, which share their weight. Two weighted
# rows would give the same loss, but other bins and learnt penalties, and a held-out row would take all clicks along.
MOST_COPIES = 1000
_AT_ONCE = 10_000  # copies


@dataclass(frozen=True)
class Copies:
    rows: NDArray[np.int64]  # the aggregated row of each
    clicked: NDArray[np.bool_]
    impressions: NDArray[np.float64]  # that each stands for


def are_counts(clicks: NDArray[np.float64], shown: NDArray[np.float64]) -> NDArray[np.bool_]:
    are_whole = (clicks == np.rint(clicks)) & (shown == np.rint(shown)) & np.isfinite(shown)
    return are_whole & (clicks >= 0) & (clicks <= shown)


def copies_of(clicks: NDArray[np.float64], shown: NDArray[np.float64]) -> Iterator[Copies]:
    counts = np.column_stack([clicks, shown - clicks]).ravel()
    copies = np.minimum(counts, MOST_COPIES).astype(np.int64)
    ends = np.cumsum(copies)
    for first in range(0, copies.sum(), _AT_ONCE):
        places = np.searchsorted(ends, np.arange(first, min(first + _AT_ONCE, ends[-1])), side="right")
        yield Copies(places // 2, places % 2 == 0, counts[places] / copies[places])
