"""Days in a date column, however it spells them. A moment counts for its day in the session's time zone."""

import logging
import re
from dataclasses import dataclass
from datetime import date, timedelta
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.times import DAY_AND_HOUR
from lsplm_spark.spark.names import find, named
from lsplm_spark.spark.tables.survey import survey

log = logging.getLogger(__name__)

_DAY = r"^\s*((?:19|20)\d\d)[-/.]?(0[1-9]|1[0-2])[-/.]?(0[1-9]|[12]\d|3[01]).*$"
_MOMENTS = T.TimestampType, T.TimestampNTZType
_CLEAN = r"^\d{4}-\d\d-\d\d$"
_WITH_ZONE = r"\d:\d\d[\d:.]* ?(Z|UTC|[-+]\d\d:?(\d\d)?)$"
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_NAME, _YEAR = f"({'|'.join(_MONTHS)})[a-z]*", r"((?:19|20)\d\d)"
# Other spellings that leave no doubt, with the groups of the year, the month and the day. 12/01/2026 does leave one.
_SPELLINGS = {
    rf"^\s*{_YEAR}[-/.](\d\d?)[-/.](\d\d?)(?!\d)": (1, 2, 3),
    rf"^\s*(\d\d?)\.(\d\d?)\.{_YEAR}": (3, 2, 1),
    rf"^\s*(?:[a-z]+,? )?(\d\d?)(?:st|nd|rd|th)?[-/. ]*{_NAME}[-/., ]*{_YEAR}": (3, 2, 1),
    rf"^\s*(?:[a-z]+,? )?{_NAME}[-/. ]*(\d\d?)(?:st|nd|rd|th)?[-/., ]+{_YEAR}": (3, 1, 2),
}


@dataclass(frozen=True)
class DayRange:
    """`length` days up to `last`. Without `last`, up to the latest day in the data."""

    column: str
    last: date | None
    length: int = 1
    gaps: int = 0  # days before the last that may have no rows
    excluded: tuple[date, ...] = ()

    def days(self) -> list[str]:
        assert self.last is not None
        days = (self.last - timedelta(back) for back in reversed(range(self.length)))
        if kept := [day.isoformat() for day in days if day not in self.excluded]:
            return kept
        raise InputError("data.exclude_days leaves no day of the window. Raise data.window_days, or change --date.")


def each_day(window: DayRange | None) -> list[DayRange | None]:
    """Data without days counts as one part."""
    if window is None:
        return [None]
    return [DayRange(window.column, date.fromisoformat(day)) for day in window.days()]


def time_type(frame: DataFrame, name: str) -> T.DataType | None:
    kind = frame.select(find(frame, name)).schema[0].dataType
    return kind if isinstance(kind, T.DateType | T.TimestampType | T.TimestampNTZType) else None


def day_of(frame: DataFrame, name: str) -> Column:
    """As 2026-12-01. Text that is no day stays as it is. Spark prunes partitions on this expression."""
    column = find(frame, name)
    if time_type(frame, name):
        return column.cast("date").cast("string")
    text = column.cast("string")
    moment = F.when(text.rlike(_WITH_ZONE), F.try_to_timestamp(text).cast("date").cast("string"))
    spelt = [
        F.when(F.lower(text).rlike(pattern), _spelt(text, pattern, groups)) for pattern, groups in _SPELLINGS.items()
    ]
    spelt.append(F.when(text.rlike(DAY_AND_HOUR), F.regexp_replace(text, DAY_AND_HOUR, "20$1-$2-$3")))
    usual = F.when(text.rlike(_DAY), F.regexp_replace(text, _DAY, "$1-$2-$3"))
    return F.coalesce(F.when(text.rlike(_CLEAN), text), moment, *spelt, usual, text)


def _spelt(text: Column, pattern: str, groups: tuple[int, int, int]) -> Column:
    year, month, day = (F.regexp_extract(F.lower(text), pattern, group) for group in groups)
    if _NAME in pattern:
        month = F.create_map(*(F.lit(part) for at, name in enumerate(_MONTHS, 1) for part in (name, str(at))))[month]
    return F.concat_ws("-", year, F.lpad(month, 2, "0"), F.lpad(day, 2, "0"))


def day_of_folder(folder: str, column: str) -> str | None:
    """The day that a partition's folder, such as `dt=20261201`, holds."""
    key, _, value = folder.partition("=")
    found = re.match(_DAY, unquote(value)) if key.lower() == column.lower() else None
    return "-".join(found.groups()) if found else None


def latest_day(frame: DataFrame, column: str, what: str, partitions: list[str]) -> date:
    """A table's `partitions`, such as `dt=20261201/site=a`, spare the scan of its history."""
    day = day_of(frame, column)
    listed = {day_of_folder(folder, column) for partition in partitions for folder in partition.split("/")}
    for candidate in sorted(filter(None, listed), reverse=True):
        if frame.where(day == candidate).rdd.getNumPartitions():  # it has files; a partition can be declared early
            return date.fromisoformat(candidate)
    if time_type(frame, column):  # a table with statistics answers this from them
        frame = frame.agg(F.max(find(frame, column)).alias(column))
    latest = frame.where(day.rlike(_DAY)).agg(F.max(day)).collect()[0][0]
    if latest is None and frame.isEmpty():
        raise InputError(f"{what} has no rows. Load the data first.")
    if latest is None:
        raise InputError(f'{what} has no day in "{column}". Write days as 2026-12-01 or 20261201.')
    return date.fromisoformat(latest)


def in_window(frame: DataFrame, window: DayRange) -> Column:
    """For dates and timestamps it is a range, which every kind of table can prune by."""
    if (kind := time_type(frame, window.column)) and window.last:
        first, after = (F.lit(day).cast(kind) for day in (window.days()[0], (window.last + timedelta(1)).isoformat()))
        inside = (find(frame, window.column) >= first) & (find(frame, window.column) < after)
        return inside & day_of(frame, window.column).isin(window.days()) if window.excluded else inside
    return day_of(frame, window.column).isin(window.days())


def may_matter(frame: DataFrame, window: DayRange) -> Column:
    """The window's rows, and those whose day is missing or unclear."""
    inside = in_window(frame, window) | find(frame, window.column).isNull()
    return inside if time_type(frame, window.column) else inside | ~day_of(frame, window.column).rlike(_DAY)


def survey_days(frame: DataFrame, window: DayRange, what: str, roles: dict[str, Column], numeric: list[str]) -> Survey:
    """Survey the window's rows, and check on the way that every day has some and that no row's day is unclear."""
    day, inside = day_of(frame, window.column), in_window(frame, window)
    roles = roles | {"day": day, "wanted": inside & roles.get("wanted", F.lit(True))}
    found = survey(frame.where(may_matter(frame, window)), roles, numeric)
    if None in found.days.totals:
        log.warning(
            '%s: %s rows have no "%s" and are left out.', what, f"{found.days.totals[None][0]:,.0f}", window.column
        )
    present = {day for day in found.days.totals if day is not None}
    if strange := sorted(present - set(window.days())):
        raise InputError(f'{what}: "{window.column}" holds "{strange[0]}". Write days as 2026-12-01 or 20261201.')
    require_days(window, present, what)
    return found


def require_days(window: DayRange, present: set[str], what: str) -> None:
    missing = [day for day in window.days() if day not in present]
    if window.days()[-1] in missing:
        remedy = "Load the data, or change --date."
    elif len(missing) > window.gaps:
        remedy = (
            f"Load the data, change data.window_days, or allow the gap with data.max_missing_days = {len(missing)}."
        )
    else:
        return
    raise InputError(f"{what} has no rows for {window.column} = {', '.join(missing[:10])}. {remedy}")


def with_one_day(scores: DataFrame, day: DayRange, kind: T.DataType | None) -> DataFrame:
    """The date column as a partition's value: of the table's type, or else of its own without any time of day."""
    column = find(scores, day.column)
    own = scores.select(column).schema[0].dataType
    compact = F.regexp_replace(day_of(scores, day.column), "-", "")
    if isinstance(kind or own, T.IntegralType):
        value = compact.cast(kind or own)
    elif isinstance(kind or own, T.StringType):
        value = F.when(column.cast("string") == compact, compact).otherwise(day_of(scores, day.column))
    else:
        value = column.cast(kind) if isinstance(kind, _MOMENTS) else day_of(scores, day.column).cast("date")
    others = [named(name) for name in scores.columns if name.lower() != day.column.lower()]
    return scores.select(*others, value.alias(day.column))
