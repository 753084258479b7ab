"""What is measured of a model on validation rows. The promotion check and the report read it."""

import math
from dataclasses import dataclass, replace

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.features.histogram import Histogram
from lsplm_spark.features.merging import field_by_field
from lsplm_spark.model.explanation import Explanation
from lsplm_spark.model.health import Health
from lsplm_spark.model.training import Metrics, RunRecord

_EPSILON = 1e-15  # log loss takes no probability closer than this to 0 or 1
_DISTINCT_SCORES = 2**17


def log_losses(scores: NDArray[np.float64], clicked: NDArray[np.bool_]) -> NDArray[np.float64]:
    return -np.log(np.maximum(np.where(clicked, scores, 1 - scores), _EPSILON))


@dataclass(frozen=True)
class Ranking:
    """Weights in buckets of rising score. Each distinct score has its own, up to 131,072 of them."""

    rows: int
    loss: float
    clicked_rows: int
    histogram: Histogram  # of other rows, of clicks, and of the clicks that the scores expect

    __add__ = field_by_field

    @classmethod
    def of(cls, scores: NDArray[np.float64], clicked: NDArray[np.bool_], weights: NDArray) -> "Ranking":
        loss = log_losses(scores, clicked) * weights
        totals = np.column_stack([~clicked, clicked, scores]) * weights[:, None]
        return cls(len(scores), float(loss.sum()), int(clicked.sum()), Histogram.of(scores, totals, _DISTINCT_SCORES))

    @property
    def others(self) -> NDArray[np.float64]:
        return self.histogram.totals[:, 0]

    @property
    def clicks(self) -> NDArray[np.float64]:
        return self.histogram.totals[:, 1]

    @property
    def predicted(self) -> NDArray[np.float64]:
        return self.histogram.totals[:, 2]

    @property
    def weight(self) -> float:
        return float(self.others.sum() + self.clicks.sum())

    @property
    def logloss(self) -> float | None:
        return self.loss / self.weight if self.weight else None

    @property
    def constant_loss(self) -> float:
        """Of predicting these rows' click rate for each of them."""
        shares = (side.sum() / self.weight for side in (self.clicks, self.others) if side.any())
        return -sum(share * math.log(share) for share in shares)

    @property
    def auc(self) -> float | None:
        pairs = float(self.others.sum() * self.clicks.sum())
        return float((self.clicks * (np.cumsum(self.others) - self.others / 2)).sum()) / pairs if pairs else None

    @property
    def calibration(self) -> float | None:
        """Predicted over observed clicks."""
        return float(self.predicted.sum() / self.clicks.sum()) if self.clicks.any() else None

    def metrics(self, gauc: float | None = None) -> Metrics:
        return Metrics(self.rows, self.logloss, self.auc, self.calibration, gauc)


@dataclass(frozen=True)
class Assessment:
    ranking: Ranking  # of the model before it was finished on these rows
    gauc: float | None
    baseline: Ranking | None  # of logistic regression
    regions: NDArray[np.float64]  # (regions, 2) the weight of rows where each has the largest share, and of clicks
    gate_shares: list[float]  # each region's mean share of the gate
    health: Health
    health_for_live: Health | None  # the same rows as the live model encodes them
    importance: dict[str, float]  # by column, how much the log loss rises without it
    samples: list[tuple[bool, Explanation]]  # each with whether it was clicked
    for_promotion: Ranking  # on the rows that early stopping did not use
    # This model and the live one, on rows new to both: first on equal terms, then as published if that differs.
    against_live: list[tuple[Ranking, Ranking]]

    @property
    def reliance(self) -> dict[str, float]:
        """By column, the share of the model's lead over a constant prediction that is lost without it."""
        lead = self.ranking.constant_loss - (self.ranking.logloss or 0)
        return {name: rise / lead if lead > 0 else 0.0 for name, rise in self.importance.items()}

    def as_usual(self, run: RunRecord) -> RunRecord:
        """A record with what later inputs are compared with."""
        health = self.health
        return replace(
            run, missing=health.missing, unseen=health.unseen, commonest=health.commonest, reliance=self.reliance
        )
