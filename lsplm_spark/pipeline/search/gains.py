"""What a cross of two columns would gain, without a fit.

Each pair of values gets one shrunk Newton step on the training rows' residuals. The held-out rows judge the steps.
"""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from scipy.special import expit

from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.pipeline.search.sample import Sample, Values

_PENALTIES = np.array([0.5, 4.0, 30.0])  # of L2; the best is taken
_MOST_SLOTS = 4_194_301  # a prime; more pairs of values than this share them


@dataclass(frozen=True)
class Gain:
    share: float  # of the held-out rows' loss, by a quadratic model
    z: float  # standard errors by which it lies above none
    l2: float
    step_size: float  # the best multiple of the steps
    features: int  # pairs of values in the training rows


class Residuals:
    """What is left to explain under some logits."""

    def __init__(self, sample: Sample, logits: NDArray[np.float64]) -> None:
        self._sample, self._logits = sample, logits
        block, held = sample.block, slice(sample.trained, None)
        probability = expit(logits)
        self._residuals = block.row_weights * (block.clicked - probability)
        self._curvature = block.row_weights * probability * (1 - probability)
        self.loss = float(block.row_weights[held] @ np.logaddexp(0, np.where(block.clicked, -logits, logits)[held]))
        # A step that only mends the level or the spread of the logits is no gain, so both are taken out of it.
        self._trends = np.column_stack([np.ones_like(logits[held]), logits[held]])
        weighted = self._trends * self._curvature[held, None]
        self._projection = np.linalg.pinv(self._trends.T @ weighted) @ weighted.T
        self._sessions = np.flatnonzero(np.diff(sample.session_of_row[held], prepend=-1))
        self._noise = self._residuals[held] / np.sqrt(block.counts[held].clip(1))  # impressions are independent

    def gain_of(self, first: Values, second: Values) -> Gain:
        trained = self._sample.trained
        sums = self._sums(first, second)
        steps = _steps(first.arrays, second.arrays, second.size, sums, _PENALTIES, trained, np.zeros((0, 2)))
        steps -= self._trends @ (self._projection @ steps)
        slopes = np.maximum(self._residuals[trained:] @ steps, 0)
        curvatures = self._curvature[trained:] @ steps**2 + 1e-12
        best = int(np.argmax(slopes**2 / curvatures))
        step_size = slopes[best] / curvatures[best]
        error = np.linalg.norm(np.add.reduceat(self._noise * steps[:, best], self._sessions)) + 1e-12
        features = int(np.count_nonzero(sums[:, 1]))
        return Gain(
            step_size * slopes[best] / 2 / self.loss, slopes[best] / error, _PENALTIES[best], step_size, features
        )

    def after(self, first: Values, second: Values, gain: Gain) -> "Residuals":
        """With that cross. A training row's step leaves the row itself out, as a held-out one's does."""
        own = np.column_stack([self._residuals, self._curvature])[: self._sample.trained]
        sums = self._sums(first, second)
        steps = _steps(first.arrays, second.arrays, second.size, sums, np.array([gain.l2]), 0, own)[:, 0]
        steps -= np.average(steps, weights=self._curvature)
        return Residuals(self._sample, self._logits + gain.step_size * steps)

    def _sums(self, first: Values, second: Values) -> NDArray[np.float32]:
        """(slots, 2) each pair's residual and curvature over the training rows."""
        sums = np.zeros((min(first.size * second.size, _MOST_SLOTS) or 1, 2), np.float32)
        trained = self._sample.trained
        _add_up(first.arrays, second.arrays, second.size, self._residuals[:trained], self._curvature, sums)
        return sums


@compiled
def _add_up(first: tuple, second: tuple, size: int, residuals: NDArray, curvature: NDArray, sums: NDArray) -> None:
    (starts, indices, values, rows), (other_starts, other_indices, other_values, other_rows) = first, second
    for row in range(len(residuals)):
        for entry in range(starts[rows[row]], starts[rows[row] + 1]):
            for other in range(other_starts[other_rows[row]], other_starts[other_rows[row] + 1]):
                slot = np.uint64(indices[entry] * size + other_indices[other]) % np.uint64(len(sums))
                value = values[entry] * other_values[other]
                sums[slot, 0] += value * residuals[row]
                sums[slot, 1] += value * value * curvature[row]


@compiled
def _steps(first: tuple, second: tuple, size: int, sums: NDArray, l2: NDArray, start: int, own: NDArray) -> NDArray:
    """(rows from `start` on, penalties). `own` has the first rows' residuals and curvatures, which they leave out."""
    (starts, indices, values, rows), (other_starts, other_indices, other_values, other_rows) = first, second
    steps = np.zeros((len(rows) - start, len(l2)))
    for row in range(start, len(rows)):
        residual, curvature = (own[row, 0], own[row, 1]) if row < len(own) else (0.0, 0.0)
        for entry in range(starts[rows[row]], starts[rows[row] + 1]):
            for other in range(other_starts[other_rows[row]], other_starts[other_rows[row] + 1]):
                slot = np.uint64(indices[entry] * size + other_indices[other]) % np.uint64(len(sums))
                value = values[entry] * other_values[other]
                pull, stiffness = sums[slot, 0] - value * residual, sums[slot, 1] - value * value * curvature
                for place in range(len(l2)):
                    steps[row - start, place] += value * pull / (stiffness + l2[place])
    return steps
