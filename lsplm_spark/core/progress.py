"""The record of a run: its iterations, its best weights, and why it stopped."""

from dataclasses import dataclass, field
from enum import StrEnum

from lsplm_spark.core.layout import Layout, Rows, Weights
from lsplm_spark.core.lbfgs import History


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


@dataclass
class Progress:
    """All that the solver needs to go on, and so all that a checkpoint holds."""

    latest: Iterate
    best: Iterate  # by validation loss; without validation rows, the latest
    history: History = field(default_factory=History)
    iterations: list[Iteration] = field(default_factory=list)

    @classmethod
    def at(cls, rows: Rows, weights: Weights) -> "Progress":
        start = Iterate(0, rows, weights)
        return cls(start, start)


@dataclass(frozen=True)
class Solution:
    layout: Layout
    best: Iterate
    iterations: list[Iteration]
    stop_reason: StopReason
    passes: int

    @property
    def chosen(self) -> Iteration:
        """The record of the weights returned."""
        return self.iterations[self.best.number]
