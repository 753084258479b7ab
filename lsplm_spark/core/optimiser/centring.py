"""Stepping as if every feature had mean zero, without making the data dense.

Frequent features are nearly collinear with the intercept, which no diagonal preconditioner can undo. So each
step of the weights comes with the step of the intercepts that keeps the mean logits where they were.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.layout import Layout, Weights


@dataclass(frozen=True)
class Centring:
    layout: Layout
    means: NDArray[np.float32]  # (rows,) zero for the intercepts' row

    def gradient(self, gradient: Weights, by_intercepts: NDArray[np.float32]) -> Weights:
        """The gradient along compensated steps, given the objective's derivatives by the intercepts."""
        by_column = by_intercepts.copy()
        by_column[self.layout.shared_term] = by_intercepts[self.layout.experts].sum()
        shift = self.means[:, None] * by_column
        return np.subtract(gradient, shift, out=shift)

    def compensate(self, weights: Weights, step: Weights) -> None:
        """Move the intercepts of `weights`, in place, to make up for the `step` that led there."""
        shift = _weighted_sum(self.means, step)
        shift[self.layout.experts] += shift[self.layout.shared_term].sum()
        shift[self.layout.shared_term] = 0
        weights[0] -= shift


@compiled
def _weighted_sum(factors: NDArray, matrix: NDArray) -> NDArray:
    total = np.zeros(matrix.shape[1])
    for row, factor in enumerate(factors):
        for j in range(len(total)):
            total[j] += np.float64(factor) * matrix[row, j]
    return total
