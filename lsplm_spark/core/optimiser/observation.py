"""What a round has found out about its weights, from which the penalties are learnt."""

from dataclasses import dataclass
from functools import cached_property

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.optimiser.objective import add_rows
from lsplm_spark.core.optimiser.strengths import PARTS, Strengths, parts_of
from lsplm_spark.core.optimiser.vocabulary import Vocabulary


@dataclass(frozen=True)
class Observation:
    """The arrays are (len(rows), width). Losses are sums over rows, so their unit is the nat."""

    vocabulary: Vocabulary
    layout: Layout
    strengths: Strengths
    rows: Rows
    weights: Weights
    curvature: Weights  # of the training loss
    slope: Weights  # of the validation loss, without what a shift of the intercepts would mend

    @cached_property
    def ridge(self) -> Weights:
        """Each weight's L2, with that of dropout."""
        penalty = self.strengths.penalty(self.vocabulary, self.layout).on(self.rows)
        return penalty.l2.astype(np.float32).take(penalty.kinds, axis=0) + np.float32(1e-9)

    @cached_property
    def validation_curvature(self) -> Weights:
        training, validation = self.vocabulary.training.energy[self.rows], self.vocabulary.validation.energy[self.rows]
        return self.curvature * (validation / np.maximum(training, 1e-9)).astype(np.float32)[:, None]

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

    def for_each_weight(self, table: NDArray) -> Weights:
        """Look each weight up in a table of (columns + 1, parts)."""
        return (table @ self.membership.T).astype(np.float32).take(self.vocabulary.columns[self.rows], axis=0)
