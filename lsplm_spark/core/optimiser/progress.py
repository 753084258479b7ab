"""The record of a run: its iterations, its best weights, and why it stopped."""

from dataclasses import dataclass, field, replace
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.optimiser.centring import Centring
from lsplm_spark.core.optimiser.lbfgs import History
from lsplm_spark.core.optimiser.strengths import Strengths
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.packing import Packed, Packing


class StopReason(StrEnum):
    CONVERGED = "converged"
    EARLY_STOPPED = "validation_stopped_improving"
    ITERATION_LIMIT = "iteration_limit"
    TIME_LIMIT = "time_limit"
    LINE_SEARCH_FAILED = "line_search_failed"


@dataclass(frozen=True)
class Iteration:
    """One line of the log. Number 0 is the starting point; passes and seconds count from there."""

    number: int
    passes: int
    seconds: float
    objective: float
    training_logloss: float | None
    training_auc: float | None
    validation_logloss: float | None
    validation_auc: float | None
    features_kept: int
    nonzero_weights: int

    @classmethod
    def of(cls, measured: "Measured", passes: int, seconds: float) -> "Iteration":
        iterate, training = measured.iterate, measured.training
        nonzero = iterate.weights[1:] != 0
        quality = training.logloss, training.auc, iterate.validation.logloss, iterate.validation.auc
        size = int(np.count_nonzero(nonzero.any(axis=1))), int(np.count_nonzero(nonzero))
        return cls(iterate.number, passes, seconds, measured.objective, *quality, *size)


@dataclass(frozen=True)
class Iterate:
    """Weights at the end of an iteration. All rows but `rows` are zero."""

    number: int
    rows: Rows
    weights: Weights
    validation: Tally = field(default_factory=Tally)
    strengths: Strengths | None = None  # where the penalties are learnt
    extra_l21: float = 0.0  # what the budget adds
    is_wide: NDArray[np.bool_] | None = None  # (rows,) where rows that are zero in the regions may be wide too

    def packing(self, layout: Layout) -> Packing:
        return Packing.fitting(layout, self.weights) if self.is_wide is None else Packing(layout, self.is_wide)


@dataclass(frozen=True)
class Measured:
    """An iterate, and what a pass found there."""

    iterate: Iterate
    objective: float
    training: Tally


@dataclass(frozen=True)
class Solution:
    layout: Layout
    best: Iterate
    iterations: list[Iteration]  # of its own stage
    stop_reason: StopReason
    passes: int  # of all stages so far
    baseline: "Solution | None" = None  # logistic regression, where it was fitted on the way
    forecast: "Solution | None" = None  # the same model before it was finished on the validation rows

    @property
    def chosen(self) -> Iteration:
        """The record of the weights returned."""
        return self.iterations[self.best.number]

    def in_raw_units(self, vocabulary: Vocabulary) -> "Solution":
        """After it was learnt in the vocabulary's."""
        rows, weights = self.best.rows, self.best.weights.copy()
        weights[1:] /= vocabulary.units[rows[1:], None]
        Centring.of(self.layout, vocabulary.origins[rows]).compensate(weights, weights)
        baseline, forecast = (inner and inner.in_raw_units(vocabulary) for inner in (self.baseline, self.forecast))
        return replace(self, best=replace(self.best, weights=weights), baseline=baseline, forecast=forecast)


@dataclass(frozen=True)
class Stride:
    """What one round tells the next about the length of its steps."""

    curvature: Packed  # of the training loss
    tasks: int  # that learnt
    halvings: int  # of the first steps


@dataclass
class Progress:
    """All that training needs to go on, and so all that a checkpoint holds."""

    stage: str
    latest: Iterate
    best: Iterate  # by validation loss; without validation rows, the latest
    stride: Stride | None  # during the rounds
    rounds: int = 0  # that are done; the paper's optimiser numbers its iterations on from there
    history: History = field(default_factory=History)
    iterations: list[Iteration] = field(default_factory=list)
    earlier: list[Solution] = field(default_factory=list)  # the stages before this one
    ids: NDArray[np.int64] | None = None  # the features that the rows stand for, where the vocabulary is partial
