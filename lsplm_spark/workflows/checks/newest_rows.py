"""The live model as a witness for the data: where it does clearly worse than its record, the rows are in doubt."""

import math
from dataclasses import dataclass
from statistics import fmean

from lsplm_spark.config.file import Promotion
from lsplm_spark.metrics.performance import Performance
from lsplm_spark.workflows.checks import CHANCE

_SWING, _SWING_DAYS = 0.15, 2  # a gain is taken to swing by this share a day, with the weight of so many days' record
_NOTABLE_FALL = 0.85  # times the lowest gain on record
_TELLING = 0.05  # of the lead over a constant prediction
_NAMED = 3


@dataclass(frozen=True)
class Expectation:
    """What the live model's record leads us to expect of new rows."""

    gains: list[float]  # over a constant prediction, on recent days
    ratios: list[float]  # of predicted to observed clicks, that the recent days' click rates would give
    reliance: dict[str, float]  # by input column
    age: int  # days since its training, at least 1


def doubts(now: Performance, importance: dict[str, float], usual: Expectation, limits: Promotion) -> list[str]:
    """`importance` is what each column is worth to the live model on these rows, in log loss."""
    lead = fmean(usual.gains or [0]) * now.ranking.constant_loss
    telling = {name: share * lead for name, share in usual.reliance.items() if share >= _TELLING and lead > 0}
    fallen = sorted((name for name in telling if importance[name] < telling[name] / 4), key=lambda n: -telling[n])
    misleading = [name for name in fallen if _misleads(importance[name], telling[name], now.ranking.rows)]
    findings = []
    if usual.gains and now.gain < _least_gain(usual, now.gain_error, bool(misleading)):
        findings.append(f"saves {now.gain:.1%} of a constant's log loss, against the usual {fmean(usual.gains):.1%}")
    if _is_miscalibrated(now, usual, limits.click_rate_factor):
        findings.append(f"predicts {now.calibration:.2f} times the observed clicks")
    if not findings:
        return []
    suspects = [f'"{name}"' for name in (misleading or fallen)[:_NAMED]]
    advice = f"check {', '.join(suspects)}" if suspects else "check the label"
    return [f"the newest rows are in doubt, since the live model {' and '.join(findings)} ({advice})"]


def _least_gain(usual: Expectation, error: float, has_suspect: bool) -> float:
    """The low end of a prediction interval. Where a column is known to mislead, any notable fall is enough."""
    gains = usual.gains
    mean = fmean(usual.gains)
    notable = min(gains) - max((1 - _NOTABLE_FALL) * abs(mean), CHANCE * error)
    if has_suspect:
        return notable
    squares = _SWING_DAYS * (_SWING * mean) ** 2 + sum((gain - mean) ** 2 for gain in gains)
    variance = squares / (_SWING_DAYS + len(gains) - 1) * (1 + 1 / len(gains)) * usual.age
    return min(notable, mean - CHANCE * math.sqrt(variance + error**2))


def _misleads(now: float, usual: float, rows: int) -> bool:
    """A scrambled column costs about as much as it used to give, while one that has aged just gives nothing."""
    error = math.sqrt(2 * usual / rows)
    return now < -usual / 4 and usual - now > 2 * CHANCE * error


def _is_miscalibrated(now: Performance, usual: Expectation, factor: float) -> bool:
    low = min([1, *usual.ratios])
    high = max([1, *usual.ratios])
    chance = CHANCE * now.calibration_error
    return not min(low / factor, low - chance) <= now.calibration <= max(high * factor, high + chance)
