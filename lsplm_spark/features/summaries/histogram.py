"""Totals by value, in bounded space, with the same result however the rows are cut into batches."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray


@dataclass(frozen=True)
class Histogram:
    """Exact up to `limit` distinct values. Beyond that, values that differ only in their last bits share a bucket."""

    values: NDArray[np.float64]  # (buckets,) ascending; the lowest of each bucket
    totals: NDArray[np.float64]  # (buckets, kinds)
    limit: int
    dropped_bits: int = 0

    @classmethod
    def of(cls, values: NDArray, totals: NDArray, limit: int, dropped_bits: int = 0) -> "Histogram":
        order = np.argsort(values, kind="stable")
        values, totals = values[order].astype(np.float64) + 0.0, totals[order]  # adding zero turns -0.0 into 0.0
        bits = values.view(np.uint64)
        differing = bits[1:] ^ bits[:-1]
        if len(differing) >= limit:
            dropped_bits = max(dropped_bits, int(np.partition(differing, -limit)[-limit]).bit_length())
        starts = np.flatnonzero(np.insert(differing >> np.uint64(dropped_bits) > 0, 0, True)[: len(values)])
        return cls(values[starts], np.add.reduceat(totals, starts), limit, dropped_bits)

    def __add__(self, other: "Histogram") -> "Histogram":
        values, totals = np.concatenate([self.values, other.values]), np.concatenate([self.totals, other.totals])
        return Histogram.of(values, totals, self.limit, max(self.dropped_bits, other.dropped_bits))
