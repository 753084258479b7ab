"""Whether each day of the window is like the usual days. These rules need no model."""

import math
from collections.abc import Iterator, Mapping
from dataclasses import dataclass
from datetime import date
from enum import Enum, auto
from statistics import median, median_high

from lsplm_spark.config.file import Promotion
from lsplm_spark.model.days import UNDATED, ColumnDay, Day
from lsplm_spark.workflows.checks import CHANCE

_THIN = 2 / 3  # of the smallest usual day
_RISE = 0.2  # in the share of missing values, or of repeated rows
_NEARLY_ALL, _MOST = 0.98, 0.9
_NARROWING = 0.35  # of the commonest value's share, on the arcsine scale: from 5% to 30%, 50% to 82%, or 75% to 97%
_CLEAR_SIGNAL, _LOST_SIGNAL = 12, 0.15  # times its noise, and times the usual one
_GIVEN_AWAY = 1 / 3  # of the clicks


class Fault(Enum):
    VOLUME = auto()
    REPEATED = auto()
    CLICK_RATE = auto()
    EMPTY = auto()
    MISSING = auto()
    NARROW = auto()
    SCRAMBLED = auto()
    LEAK = auto()


@dataclass(frozen=True)
class Finding:
    day: str
    column: str | None
    fault: Fault
    text: str

    def __str__(self) -> str:
        return f"{'in the data' if self.day == UNDATED else f'on {self.day}'}, {self.text}"


def unusual_days(window: Mapping[str, Day], accepted: Mapping[str, Day], limits: Promotion) -> list[Finding]:
    """`accepted` holds the days that the live model and those before it were trained on.

    They are not doubted again unless they have changed. The window's other days count as usual only where most are
    new, since two damaged days would vouch for each other.
    """
    new = [name for name in window if name not in accepted or _differs(window[name], [accepted[name]], limits)]
    findings = []
    for name in new:
        others = [day for other, day in window.items() if other != name]
        precedents = usual_days(accepted, name, limits)
        usual = precedents + (others if len(accepted) < len(new) else [])
        found = [(None, *each) for each in _of_the_totals(window[name], usual, limits)]
        for column, now in window[name].columns.items():
            before = _of_column(column, usual) or _of_column(column, others)
            faults = [*_of_the_values(column, now, before, window[name].sessions)]
            faults += _leak(column, now, _of_column(column, precedents), limits)
            found += [(column, *each) for each in faults[:1]]  # type: ignore[misc]
        findings += [Finding(name, *each) for each in found]
    return findings + list(_repeated(window, accepted))


def _repeated(window: Mapping[str, Day], accepted: Mapping[str, Day]) -> Iterator[Finding]:
    """A row's twins land on both sides of the validation draw, so learning it by heart would look like skill.

    What counts as a twin depends on the features, so days are compared by tonight's figures alone.
    """
    settled = {name for name, day in window.items() if name in accepted and day.rows <= accepted[name].rows}
    for name, now in window.items():
        others = [day for other, day in window.items() if other != name and (other in settled or not settled)]
        # More traffic brings more twins too: a row that has none among n rows with chance p has none among 2n with p².
        expected = [day.single ** max(now.rows / day.rows, 1) for day in others if day.single is not None]
        if name in settled or not expected or now.single is None:
            continue
        usual = min(expected) if settled else median_high(expected)  # unsettled days must not vouch for each other
        if now.single < usual - max(_RISE, CHANCE / math.sqrt(2 * max(now.sessions, 1))):
            text = f"{1 - now.single:.0%} of the rows are there more than once, as after a second load or a bad join"
            yield Finding(name, None, Fault.REPEATED, text)


def usual_days(accepted: Mapping[str, Day], judged: str, limits: Promotion) -> list[Day]:
    """A single odd day that was let through does not excuse the next one.

    It counts only where it may be the start of a lasting change, or a part of the weekly pattern.
    """
    return [
        day
        for name, day in accepted.items()
        if name == max(accepted)
        or (date.fromisoformat(judged) - date.fromisoformat(name)).days % 7 == 0
        or not _differs(day, [each for other, each in accepted.items() if other != name], limits)
    ]


def _of_column(name: str, days: list[Day]) -> list[ColumnDay]:
    return [day.columns[name] for day in days if name in day.columns]


def _differs(now: Day, usual: list[Day], limits: Promotion) -> bool:
    for name, column in now.columns.items():
        before = _of_column(name, usual)
        if before and (any(_of_the_values(name, column, before, now.sessions)) or _leak(name, column, before, limits)):
            return True
    return any(_of_the_totals(now, usual, limits))


def _of_the_totals(now: Day, usual: list[Day], limits: Promotion) -> Iterator[tuple[Fault, str]]:
    if not usual:
        return
    volume = now.impressions
    volumes = [day.impressions for day in usual if day.impressions is not None]
    if volume is None or not volumes:  # a stored model may know only its days' rows
        volume = now.rows
        volumes = [day.rows for day in usual]
    typical = median(volumes)
    if volume < min(limits.min_volume * typical, _THIN * min(volumes)):
        yield Fault.VOLUME, f"there are {volume:,.0f} impressions, against the usual {typical:,.0f} (gate.min_volume)"
    rates = [day.click_rate for day in usual]
    nearest = min(usual, key=lambda day: abs(day.click_rate - now.click_rate))
    rate, factor = nearest.click_rate, limits.click_rate_factor
    error = math.sqrt(rate * (1 - rate) * (1 / max(now.rows, 1) + 1 / max(nearest.rows, 1)))
    if not min(rates) / factor <= now.click_rate <= max(rates) * factor and abs(now.click_rate - rate) > CHANCE * error:
        text = f"the click rate is {now.click_rate:.3g}, against the usual {median(rates):.3g} (gate.click_rate_factor)"
        yield Fault.CLICK_RATE, text


def _of_the_values(name: str, now: ColumnDay, usual: list[ColumnDay], sessions: int) -> Iterator[tuple[Fault, str]]:
    """Against the worst of the usual days."""
    if not usual:
        return
    chance = CHANCE / math.sqrt(2 * max(sessions, 1))  # of a difference between two shares, on the arcsine scale
    missing, commonest = max(day.missing for day in usual), max(day.commonest for day in usual)
    if _angle(now.missing) > _angle(missing) + chance:
        if now.missing >= _NEARLY_ALL and missing < _MOST:
            yield Fault.EMPTY, f'the column "{name}" has become empty (gate.allow_empty_columns)'
        elif now.missing > missing + _RISE:
            yield Fault.MISSING, f'{now.missing:.0%} of "{name}" is missing, against the usual {missing:.0%}'
    is_filled_in = now.missing < missing - _RISE  # the values that were missing may well be alike
    is_explained = is_filled_in or now.certain >= _GIVEN_AWAY  # a leak has its own rule
    if _angle(now.commonest) > _angle(commonest) + max(_NARROWING, chance) and not is_explained:
        yield Fault.NARROW, f'one value makes up {now.commonest:.0%} of "{name}", against the usual {commonest:.0%}'
    weakest = min(usual, key=lambda day: day.signal)
    is_clear = now.noise > 0 and weakest.signal > _CLEAR_SIGNAL * max(now.noise, weakest.noise)
    if is_clear and now.signal < _LOST_SIGNAL * weakest.signal:
        yield Fault.SCRAMBLED, f'"{name}" says next to nothing about the label, unlike on other days'


def _leak(name: str, now: ColumnDay, accepted: list[ColumnDay], limits: Promotion) -> list[tuple[Fault, str]]:
    is_known = any(day.only_on_clicks or day.certain >= _GIVEN_AWAY / 2 for day in accepted)
    if not (now.only_on_clicks or now.certain >= _GIVEN_AWAY) or is_known or limits.max_gain == 1:
        return []
    text = f'some values of "{name}" are nearly always clicked, and account for {now.certain:.0%} of the clicks'
    text = f'"{name}" is set only on clicked rows' if now.only_on_clicks else text
    return [(Fault.LEAK, f"{text}, so the column may give the label away (gate.max_gain)")]


def _angle(share: float) -> float:
    """On this scale a share's standard error is the same everywhere."""
    return math.asin(math.sqrt(share))
