"""Days in a date column, however it spells them: 2026-12-01, 20261201, or a date or timestamp type."""

import logging
import re
from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.survey import Survey
from lsplm_spark.spark.names import find
from lsplm_spark.spark.tables.survey import survey

log = logging.getLogger(__name__)

_DAY = r"^\s*((?:19|20)\d\d)[-/.]?(0[1-9]|1[0-2])[-/.]?(0[1-9]|[12]\d|3[01]).*$"


@dataclass(frozen=True)
class DayRange:
    """`length` days up to `last`. Without `last`, up to the latest day in the data."""

    column: str
    last: date | None
    length: int = 1

    def days(self) -> list[str]:
        assert self.last is not None
        return [(self.last - timedelta(back)).isoformat() for back in reversed(range(self.length))]


def day_of(column: Column) -> Column:
    """As 2026-12-01. Text that is no day stays as it is. Spark prunes partitions on this expression."""
    return F.regexp_replace(column.cast("string"), _DAY, "$1-$2-$3")


def day_of_folder(folder: str, column: str) -> str | None:
    """The day that a partition's folder, such as `dt=20261201`, holds."""
    key, _, value = folder.partition("=")
    found = re.match(_DAY, value.replace("%2F", "/")) if key.lower() == column.lower() else None
    return "-".join(found.groups()) if found else None


def latest_day(frame: DataFrame, column: str, what: str, partitions: list[str]) -> date:
    """A table's `partitions`, such as `dt=20261201/site=a`, spare the scan of its history."""
    day = day_of(find(frame, column))
    listed = {day_of_folder(folder, column) for partition in partitions for folder in partition.split("/")}
    for candidate in sorted(filter(None, listed), reverse=True):
        if frame.where(day == candidate).rdd.getNumPartitions():  # it has files; a partition can be declared early
            return date.fromisoformat(candidate)
    latest = frame.where(day.rlike(_DAY)).agg(F.max(day)).collect()[0][0]
    if latest is None and frame.isEmpty():
        raise InputError(f"{what} has no rows. Load the data first.")
    if latest is None:
        raise InputError(f'{what} has no day in "{column}". Write days as 2026-12-01 or 20261201.')
    return date.fromisoformat(latest)


def in_window(frame: DataFrame, window: DayRange) -> Column:
    return day_of(find(frame, window.column)).isin(window.days())


def survey_days(frame: DataFrame, window: DayRange, what: str, roles: dict[str, Column], numeric: list[str]) -> Survey:
    """Survey the window's rows, and check on the way that every day has some and that no row's day is unclear."""
    day, inside = day_of(find(frame, window.column)), in_window(frame, window)
    roles = roles | {"day": day, "wanted": inside & roles.get("wanted", F.lit(True))}
    found = survey(frame.where(inside | day.isNull() | ~day.rlike(_DAY)), roles, numeric)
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
    if missing := [day for day in window.days() if day not in present]:
        remedy = "Load the data, or change --date" + (" or data.window_days." if window.length > 1 else ".")
        raise InputError(f"{what} has no rows for {window.column} = {', '.join(missing[:10])}. {remedy}")
