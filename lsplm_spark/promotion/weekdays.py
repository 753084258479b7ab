"""The weekly pattern of clicks, from the days that a store remembers long after they have left the window."""

from collections.abc import Mapping
from datetime import date

import numpy as np

from lsplm_spark.model.days import UNDATED, Day

_FEWEST_WEEKS = 3  # with fewer, one day's accident would pass for a pattern


def weekday_factors(history: Mapping[str, Day]) -> list[float]:
    """From Monday on, how many times a mean day's clicks each weekday has, beyond what the model's columns explain.

    The list is empty until three days bear out each weekday, and where the weekdays differ no more than by chance.
    """
    surprises: list[list[float]] = [[] for _ in range(7)]
    for name, day in history.items():
        if name != UNDATED and day.ratio and day.click_rate and not day.odd:
            surprises[weekday_of(name)].append(-np.log(day.ratio))
    if min(map(len, surprises)) < _FEWEST_WEEKS:
        return []
    effects = np.array([np.median(each) for each in surprises])
    noise = np.mean([np.var(each, ddof=1) / len(each) for each in surprises])
    trust = 1 - 2 * noise / max(np.var(effects, ddof=1), 1e-12)  # James and Stein's shrinkage, for the noisier median
    factors = np.exp(trust * (effects - effects.mean()))
    return (factors / factors.mean()).tolist() if trust > 0.5 else []


def weekday_of(name: str) -> int:
    return date.fromisoformat(name).weekday()


def days_between(first: str, last: str) -> int:
    return 0 if UNDATED in (first, last) else (date.fromisoformat(last) - date.fromisoformat(first)).days
