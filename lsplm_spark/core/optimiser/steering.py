"""How the learnt penalties move. docs/model.md has the formulas. Losses are sums, so their unit is the nat."""

from dataclasses import dataclass, replace
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.optimiser.objective import add_rows
from lsplm_spark.core.optimiser.penalty import Penalty
from lsplm_spark.core.optimiser.strengths import PARTS, SHARED, Strengths, parts_of
from lsplm_spark.core.optimiser.vocabulary import Vocabulary

# The most nats that the evidence counts for. Its assumptions are rough, and rougher in a mixture.
_LINEAR_TRUST, _TRUST = 8.0, 3.0
_PACE, _WEAKEST = 0.4, 1e-3
_SIGNIFICANT = 1.0  # nats that a column must earn, by the evidence or on the validation rows
_SPARSITY_COST = 2e-4  # the share of the loss that the shared term's L1 may cost
_NEW_VALUES = 0.25  # a smaller share of new values is left to the L2 strength


@dataclass(frozen=True)
class Observation:
    """What is known of some rows of weights. The arrays are (len(rows), width)."""

    vocabulary: Vocabulary
    layout: Layout
    penalty: Penalty  # of these rows
    rows: Rows
    weights: Weights
    curvature: Weights  # of the training loss
    slope: Weights  # of the validation loss

    @cached_property
    def ridge(self) -> Weights:
        return self.penalty.l2.astype(np.float32).take(self.penalty.kinds, axis=0) + np.float32(1e-9)

    @cached_property
    def centred_slope(self) -> Weights:
        """Without what a shift of the intercepts would mend, such as another day's click rate."""
        by_intercepts = self.slope[0].copy()
        by_intercepts[self.layout.shared_term] = by_intercepts[self.layout.experts].sum()
        return self.slope - self.vocabulary.means[self.rows, None].astype(np.float32) * by_intercepts

    @cached_property
    def exposure(self) -> NDArray[np.float32]:
        """(len(rows), 1) a feature's weight in the validation rows over that in the training rows."""
        training, validation = self.vocabulary.training.energy[self.rows], self.vocabulary.validation.energy[self.rows]
        return (validation / np.maximum(training, 1e-9)).astype(np.float32)[:, None]

    @cached_property
    def membership(self) -> NDArray[np.float64]:
        """(width, parts) with a 1 where a weight belongs to a part of the model."""
        membership = np.zeros((self.layout.width, len(PARTS)))
        for part, places in parts_of(self.layout).items():
            membership[places, part] = 1
        return membership

    def total(self, values: NDArray) -> NDArray[np.float64]:
        """(columns + 1, parts) the sum over each input column's weights in each part."""
        sums = np.zeros((self.vocabulary.column_count + 1, self.layout.width))
        add_rows(sums, self.vocabulary.columns[self.rows], values)
        return sums @ self.membership

    def for_each_weight(self, table: NDArray[np.float64]) -> Weights:
        """Look each weight up in a table of (columns + 1, parts)."""
        return (table @ self.membership.T).astype(np.float32).take(self.vocabulary.columns[self.rows], axis=0)


def steer(strengths: Strengths, at: Observation) -> Strengths:
    """One damped Newton step for each log L2, on the validation loss and the training rows' evidence together."""
    is_linear = at.layout.regions == 1
    l2 = at.for_each_weight(strengths.l2)
    stiffness = at.curvature + at.ridge
    given_up = l2 / stiffness  # the share that a weight would lose, were its L2 e times as strong

    size = np.abs(at.weights)
    if is_linear:  # the evidence is that of L2 alone, so logistic regression gets back what L1 took
        size += (size > 0) * np.float32(strengths.shared_l1) * np.sqrt(l2) / stiffness
    determined = at.total(given_up * at.curvature / at.ridge) + 1
    evidence = np.log(determined / (strengths.l2 * at.total(size**2) + 1e-9)).clip(-2, 2)
    trust = 1 / (2 / determined + 1 / (_LINEAR_TRUST if is_linear else _TRUST))

    shrinkage = at.weights * given_up
    pull = at.total(at.centred_slope * shrinkage)
    resistance = at.total(at.exposure * at.curvature * shrinkage**2)
    step = _PACE * (pull + trust * evidence) / (resistance + trust + np.abs(pull))

    strongest = np.maximum(at.total(at.curvature), 100.0)  # there, less than one weight is left to the data
    moved = np.clip(strengths.l2 * np.exp(step.clip(-1, 1)), _WEAKEST, strongest)
    is_used = at.membership.any(axis=0) & ~strengths.off
    return replace(strengths, l2=np.where(is_used, moved, strengths.l2))


def without_useless_columns(strengths: Strengths, at: Observation, gradient: Weights) -> Strengths:
    """Switch a column off in a part where neither the training rows nor the validation rows show it to help."""
    urge = (at.curvature * at.weights - gradient) ** 2
    ridges = (at.ridge * factor for factor in (0.25, 1, 4, 16))
    evidence = [at.total(urge / (at.curvature + ridge) - np.log1p(at.curvature / ridge)) / 2 for ridge in ridges]
    benefit = at.total(at.weights * (at.exposure * at.curvature * at.weights / 2 - at.centred_slope))
    is_measured = at.total(at.curvature) > 0
    is_useless = is_measured & (np.max([*evidence, benefit], axis=0) < _SIGNIFICANT)
    return replace(strengths, off=strengths.off | is_useless)


def with_affordable_l1(strengths: Strengths, at: Observation, loss: float) -> Strengths:
    """The strongest L1 of the shared term whose expected cost is negligible, given the rounds' weights."""
    places = parts_of(at.layout)[SHARED]
    size = np.abs(at.weights[1:, places])
    curvature = at.curvature[1:, places]
    reach = np.sqrt(strengths.l2[at.vocabulary.columns[at.rows[1:]], SHARED, None]) / (curvature + at.ridge[1:, places])
    for multiple in 2.0 ** -np.arange(-1, 6.5, 0.5):
        if (curvature * np.minimum(size, multiple * reach) ** 2).sum() / 2 <= _SPARSITY_COST * loss:
            break
    return replace(strengths, shared_l1=float(multiple), forming=False)


def new_value_shares(vocabulary: Vocabulary) -> NDArray[np.float64]:
    """(columns + 1,) how much of each column the validation rows hold in values that the training rows lack."""
    training, validation = vocabulary.training.energy, vocabulary.validation.energy
    if not validation[0]:
        return np.zeros(vocabulary.column_count + 1)
    usual, known = (
        np.bincount(vocabulary.columns, energy, vocabulary.column_count + 1) / energy[0]
        for energy in (training, validation * (training > 0))
    )
    shares = np.where(usual > 0, 1 - known / np.maximum(usual, 1e-300), 0)
    return np.where(shares >= _NEW_VALUES, np.minimum(shares, 0.9), 0)
