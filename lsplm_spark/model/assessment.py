"""What is measured of a model on validation rows. The promotion check and the report read it."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.model.explanation import Explanation
from lsplm_spark.model.training import Metrics


@dataclass(frozen=True)
class Ranking:
    """Weights in narrow buckets of rising score."""

    rows: int
    loss: float
    others: NDArray[np.float64]  # (buckets,)
    clicks: NDArray[np.float64]  # (buckets,)
    predicted: NDArray[np.float64]  # (buckets,) the clicks that the scores expect
    pairs_within: float  # rightly ordered pairs inside the buckets

    @property
    def weight(self) -> float:
        return float(self.others.sum() + self.clicks.sum())

    @property
    def logloss(self) -> float | None:
        return self.loss / self.weight if self.weight else None

    @property
    def auc(self) -> float | None:
        pairs = float(self.others.sum() * self.clicks.sum())
        between = float((self.clicks * (np.cumsum(self.others) - self.others)).sum())
        return (between + self.pairs_within) / pairs if pairs else None

    @property
    def calibration(self) -> float | None:
        """Predicted over observed clicks."""
        return float(self.predicted.sum() / self.clicks.sum()) if self.clicks.any() else None

    def metrics(self, gauc: float | None = None) -> Metrics:
        return Metrics(self.rows, self.logloss, self.auc, self.calibration, gauc)


@dataclass(frozen=True)
class Health:
    """Shares of each column's values, by column name, and each region's mean share of the gate."""

    missing: dict[str, float]
    unseen: dict[str, float]  # not among the features that the model's training could choose from
    gate_shares: list[float]


@dataclass(frozen=True)
class Assessment:
    ranking: Ranking
    gauc: float | None
    baseline: Ranking | None  # of logistic regression
    regions: NDArray[np.float64]  # (regions, 2) the weight of rows where each has the largest share, and of clicks
    health: Health
    health_for_live: Health | None  # the same rows as the live model encodes them
    samples: list[tuple[bool, Explanation]]  # each with whether it was clicked
    for_promotion: Ranking  # on the rows that early stopping did not use
    against_live: tuple[Ranking, Ranking] | None  # this model and the live one, on rows new to both
