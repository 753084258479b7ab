"""A pass's loss, with a histogram of its predictions that gives the AUC at no further cost."""

from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled

# Bins are the leading bits of the odds as a float32: 32 to each doubling, from 2**-24 to 2**8.
_SHIFT = 18
_FIRST = (127 - 24) * 32
_BINS = 32 * 32


@dataclass(frozen=True)
class Tally:
    loss: float = 0.0
    # (bins, 2) by rising probability: the weight of other rows, and of clicks
    histogram: NDArray[np.float64] = field(default_factory=lambda: np.zeros((_BINS, 2)))

    @classmethod
    def of(cls, loss: float, probability: NDArray, clicked: NDArray, row_weights: NDArray) -> "Tally":
        return cls(loss, _histogram(probability, clicked, row_weights))

    def __add__(self, other: "Tally") -> "Tally":
        return Tally(self.loss + other.loss, self.histogram + other.histogram)

    @property
    def logloss(self) -> float | None:
        weight = self.histogram.sum()
        return float(self.loss / weight) if weight else None

    @property
    def auc(self) -> float | None:
        """Approximate: predictions that share a bin count as tied."""
        others, clicks = self.histogram[:, 0], self.histogram[:, 1]
        pairs = others.sum() * clicks.sum()
        return float((clicks * (np.cumsum(others) - others / 2)).sum() / pairs) if pairs else None


@compiled
def _histogram(probability: NDArray, clicked: NDArray, row_weights: NDArray) -> NDArray:
    histogram = np.zeros((_BINS, 2))
    bits = (probability / (1 - probability)).astype(np.float32).view(np.int32)
    for row in range(len(bits)):
        slot = min(max((bits[row] >> _SHIFT) - _FIRST, 0), _BINS - 1)
        histogram[slot, np.int64(clicked[row])] += row_weights[row]
    return histogram
