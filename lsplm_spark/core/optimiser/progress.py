"""The record of a run: its iterations, its best weights, and why it stopped."""

from dataclasses import dataclass, field
from enum import StrEnum

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.optimiser.lbfgs import History
from lsplm_spark.core.optimiser.strengths import Strengths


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


@dataclass(frozen=True)
class Iterate:
    """Weights at the end of an iteration. All rows but `rows` are zero."""

    number: int
    rows: Rows
    weights: Weights
    validation_loss: float = 0.0
    strengths: Strengths | None = None  # where the penalties are learnt
    extra_l21: float = 0.0  # what the budget adds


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


@dataclass(frozen=True)
class RoundsState:
    """What the row-by-row rounds know. Both arrays are (len(rows), width)."""

    rows: Rows
    squares: Weights  # Adagrad's sums
    curvature: Weights  # the squared gradients of the latest round
    slowdown: float  # of the steps


@dataclass
class Progress:
    """All that training needs to go on, and so all that a checkpoint holds."""

    latest: Iterate
    best: Iterate  # by validation loss; without validation rows, the latest
    stage: str = "LS-PLM"
    history: History = field(default_factory=History)
    iterations: list[Iteration] = field(default_factory=list)
    rounds: RoundsState | None = None
    handed_over: int | None = 0  # the number of the paper's optimiser's first record; None during the rounds
    earlier: list[Solution] = field(default_factory=list)  # the stages before this one
    passes: int = 0
    seconds: float = 0.0
    ids: NDArray[np.int64] | None = None  # the features that the rows stand for, where the vocabulary is partial

    @classmethod
    def at(cls, rows: Rows, weights: Weights) -> "Progress":
        start = Iterate(0, rows, weights)
        return cls(start, start)

    def record(self, objective: float, training: Tally, validation: Tally, weights: Weights) -> None:
        nonzero = weights[1:] != 0
        quality = training.logloss, training.auc, validation.logloss, validation.auc
        size = int(np.count_nonzero(nonzero.any(axis=1))), int(np.count_nonzero(nonzero))
        self.iterations.append(Iteration(len(self.iterations), self.passes, self.seconds, objective, *quality, *size))
