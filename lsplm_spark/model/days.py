"""What a model remembers of each day that it was trained on, so that later days can be compared with them."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.summaries.day_counts import DayCounts
from lsplm_spark.features.summaries.evidence import is_set_only_on_clicks

UNDATED = "all"  # the one day of data without a date column

_CERTAIN, _CERTAIN_CLICKS = 0.98, 20  # the click rate, and the clicks, from which a value counts as always clicked
_FEW_VALUES = 8  # added to the noise of a signal, which is far from normal where a column has few values


@dataclass(frozen=True)
class ColumnDay:
    """The two shares are of the rows without a click, so neither lost clicks nor sampling moves them."""

    missing: float
    commonest: float  # the share of its commonest value
    signal: float  # how far the values of clicked rows differ from the others', by Pearson's statistic for each click
    noise: float  # in the signal
    certain: float  # the share of the clicks that have a value which is always clicked
    only_on_clicks: bool = False  # whether it is set on no other rows

    @classmethod
    def of(cls, values: NDArray[np.int64], rows: NDArray[np.int64], click_rate: float) -> Self:
        """`values` is (buckets, 2), and `rows` (2,)."""
        totals = values.sum(axis=0)
        kept = rows[0] * click_rate / max(rows[1] * (1 - click_rate), 1)  # of the rows without a click
        if not totals[0]:  # nothing but empty arrays, or nothing but clicks
            empty = np.vstack([values, [rows[0], 0]])
            return cls(float(rows[0] > 0), 0.0, 0.0, 0.0, 0.0, is_set_only_on_clicks(empty, kept))
        missing = min(values[-1, 0] / rows[0], 1)
        commonest = values[:-1, 0].max() / totals[0]
        figures = missing, commonest, *_signal(values, totals), _certain(values, rows, click_rate)
        missing, commonest, signal, noise, certain = (float(f"{figure:.4g}") for figure in figures)
        return cls(missing, commonest, signal, noise, certain, is_set_only_on_clicks(values, kept))


@dataclass(frozen=True)
class Day:
    rows: int
    click_rate: float
    impressions: float | None = None  # the rows' weight
    sessions: int = 0
    columns: dict[str, ColumnDay] = field(default_factory=dict)
    single: float | None = None  # the share of its distinct rows that occur once
    gain: float | None = None  # over a constant prediction, of a model that was trained on earlier days

    def with_columns(self, counts: DayCounts, encoder: Encoder) -> Self:
        columns = {
            column.name: ColumnDay.of(values, counts.rows, self.click_rate)
            for column, values in zip(encoder.columns, counts.values, strict=True)
            if not column.sources
        }
        single = round(float(np.mean(counts.repeats.counts == 1)), 4)
        return replace(self, sessions=counts.sessions, columns=columns, single=single)


def _signal(values: NDArray[np.int64], totals: NDArray[np.int64]) -> tuple[float, float]:
    if not totals[1]:
        return 0.0, 0.0
    values = values[values.any(axis=1)]
    shares = values / totals
    pooled = values.sum(axis=1) / totals.sum()
    size = 1 / (1 / totals).sum()
    freedom = len(values) - 1
    pearson = size * ((shares[:, 1] - shares[:, 0]) ** 2 / pooled).sum()
    return (pearson - freedom) / size, (math.sqrt(2 * freedom) + _FEW_VALUES) / size


def _certain(values: NDArray[np.int64], rows: NDArray[np.int64], click_rate: float) -> float:
    """The rows without a click may be a sample, so each class is given its true weight."""
    if not 0 < click_rate < 0.8 or not values[:, 1].any():
        return 0.0
    others, clicks = (values / rows * [1 - click_rate, click_rate]).T
    is_certain = (clicks >= _CERTAIN * (clicks + others)) & (values[:, 1] >= _CERTAIN_CLICKS)
    return clicks[is_certain].sum() / clicks.sum()
