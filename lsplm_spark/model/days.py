"""What a model remembers of each day, so that later days can be compared with it."""

import math
from dataclasses import dataclass, field, replace
from typing import Self

UNDATED = "all"  # the one day of data without a date column


@dataclass(frozen=True)
class Day:
    rows: int
    click_rate: float
    impressions: float | None = None  # the rows' weight
    unique_share: float | None = None  # the share of its distinct rows that occur once
    fingerprint: dict[str, int] = field(default_factory=dict)  # by column, a hash of the values in its clicked rows
    leaks: dict[str, float] = field(default_factory=dict)  # by column, the share of the clicks that it gives away
    # How the model that was live when the day came predicted it, without any effect of the weekday.
    gain: float | None = None  # the share of a constant's log loss that it saves, once its mean score is right
    gain_error: float = 0.0
    ratio: float | None = None  # of predicted to observed clicks
    ratio_error: float = 0.0  # of the ratio's logarithm
    odd: str | None = None  # why training leaves the day out

    @property
    def volume(self) -> float:
        return self.rows if self.impressions is None else self.impressions

    def has_rows_of(self, other: "Day") -> bool:
        """Whether the day is unchanged, as far as the columns that both know show."""
        shared = self.fingerprint.keys() & other.fingerprint.keys()
        has_same_totals = self.rows == other.rows and math.isclose(self.click_rate, other.click_rate, rel_tol=1e-6)
        return has_same_totals and all(self.fingerprint[name] == other.fingerprint[name] for name in shared)

    def predicted_by(self, click_rate: float) -> Self:
        """The day with the ratio of a constant prediction, for want of a model's."""
        clicks, expected = self.rows * self.click_rate, self.rows * click_rate
        return replace(self, ratio=expected / max(clicks, 0.5), ratio_error=max(expected, 0.5) ** -0.5)
