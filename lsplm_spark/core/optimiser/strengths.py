"""Learnt penalties: an L2 strength for each input column in each part of the model, and the L1 and L2,1 that follow."""

from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.layout import Layout
from lsplm_spark.core.optimiser.penalty import FREE, LIGHT_RIDGE, Penalty
from lsplm_spark.core.optimiser.vocabulary import Vocabulary

PARTS = "gate", "experts", "shared"
GATE, EXPERTS, SHARED = range(3)
_FIRST = 10.0, 5.0, 10.0
# L1 and L2,1 are multiples of the root of L2, which keeps them in proportion to the weights' expected size.
_L1 = 0.1
# L2,1 follows the shared term's multiple, since data that can afford one can afford the other. The higher ceiling costs
# a small model too much, and could keep regions from forming, so it holds only for many features after the rounds.
_WEAKEST_L21, _USUAL_L21, _STRONGEST_L21, _MANY = 0.2, 0.8, 3.0, 100_000
_WEAKEST_INHERITED = 0.1
PROHIBITIVE = 1e15
_DROPOUT = 0.08, 0.08, 1.0  # the curvature that each part feels, against logistic regression's


@dataclass(frozen=True)
class Strengths:
    """Row 0 of each array is unused: it stands for the intercepts."""

    l2: NDArray[np.float64]  # (columns + 1, parts)
    off: NDArray[np.bool_]  # (columns + 1, parts) where L1 removes all of a column's weights
    # (columns + 1,) the share of a column's values that will be new to the model. Training as if they were dropped
    # at that rate makes the other columns learn to do without them, and amounts to more L2 on frequent values.
    dropout: NDArray[np.float64]
    shared_l1: float = 0.0  # as a multiple of the root of its L2
    forming: bool = True  # until the first rounds are over

    @classmethod
    def first(cls, columns: int) -> "Strengths":
        return cls(np.tile(_FIRST, (columns + 1, 1)), np.zeros((columns + 1, len(PARTS)), bool), np.zeros(columns + 1))

    def inherited(self) -> "Strengths":
        """For a warm start. The data cannot tell very weak strengths apart, so they would sink from night to night."""
        return replace(self, l2=np.maximum(self.l2, _WEAKEST_INHERITED))

    def penalty(self, vocabulary: Vocabulary, layout: Layout) -> Penalty:
        bands, members = vocabulary.bands
        columns, roles = vocabulary.columns[members], vocabulary.roles[members]
        own, off, dropout = self.l2[columns], self.off[columns], self.dropout[columns]
        ridge = own + np.outer(dropout / (1 - dropout) * vocabulary.linear_curvature[members], _DROPOUT)
        lasso = np.where(off, PROHIBITIVE, np.sqrt(own) * (_L1, _L1, self.shared_l1))
        l1, l2 = np.zeros((2, len(members), layout.width))
        for part, places in parts_of(layout).items():
            l1[:, places], l2[:, places] = lasso[:, [part]], ridge[:, [part]]
        is_large = vocabulary.partial or len(vocabulary.ids) > _MANY
        ceiling = _STRONGEST_L21 if is_large and not self.forming else _USUAL_L21
        multiple = np.clip(32 * self.shared_l1**3, _WEAKEST_L21, ceiling)
        l21 = multiple * np.sqrt(own[:, :SHARED].min(axis=1)) * (layout.regions > 1)
        free = np.isin(roles, FREE)
        l1[free], l21[free], l2[free] = 0.0, 0.0, LIGHT_RIDGE
        return Penalty(bands, layout.usable()[roles], l1, l2, l21, free, 2 * layout.regions)


def parts_of(layout: Layout) -> dict[int, slice]:
    """Logistic regression is the shared term alone, although its weights stand in the place of one expert."""
    if layout.regions == 1:
        return {SHARED: layout.experts}
    return {GATE: layout.gate, EXPERTS: layout.experts, SHARED: layout.shared_term}
