"""What one stage of training minimises, and the passes over the data that all stages share."""

import time
from dataclasses import dataclass, field, replace

import numpy as np

from lsplm_spark.core.layout import Layout, Role
from lsplm_spark.core.optimiser.objective import Evaluation, Objective, Query
from lsplm_spark.core.optimiser.penalty import Penalty
from lsplm_spark.core.optimiser.strengths import Strengths
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.settings import Settings


@dataclass
class Passes:
    """The objective, with a count of its calls and a clock."""

    objective: Objective
    vocabulary: Vocabulary  # in raw units; reviews add to a partial one
    count: int = 0
    earlier_seconds: float = 0.0  # of a run that is resumed
    _began: float = field(default_factory=time.perf_counter)

    def __call__(self, query: Query) -> Evaluation:
        found = self.objective(query)
        self.count += 1
        self.vocabulary = found.vocabulary or self.vocabulary
        return found

    @property
    def seconds(self) -> float:
        return self.earlier_seconds + time.perf_counter() - self._began


@dataclass
class Problem:
    passes: Passes
    layout: Layout
    settings: Settings
    pooled: bool = False  # whether the validation rows are trained on too
    vocabulary: Vocabulary = field(init=False)  # as this stage sees it

    def __post_init__(self) -> None:
        self.vocabulary = self._view()

    def evaluate(self, query: Query) -> Evaluation:
        if self.settings.automatic:
            query = replace(query, pooled=self.pooled, units=self.vocabulary.units, origins=self.vocabulary.origins)
        found = self.passes(query)
        if found.vocabulary:
            self.vocabulary = self._view()
        return found

    def penalty(self, strengths: Strengths | None) -> Penalty:
        if strengths is None:
            return Penalty.of(self.settings, self.layout, self.vocabulary.roles)
        return strengths.penalty(self.vocabulary, self.layout)

    def _view(self) -> Vocabulary:
        if not self.settings.automatic:
            return self.passes.vocabulary
        vocabulary = self.passes.vocabulary.in_units()
        if self.layout.regions == 1:  # as the regions' rival, logistic regression may use the gate's columns too
            roles = np.where(vocabulary.roles == Role.GATE, np.int8(Role.BOTH), vocabulary.roles)
            vocabulary = replace(vocabulary, roles=roles)
        return vocabulary.with_validation_rows() if self.pooled else vocabulary
