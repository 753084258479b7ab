"""Days in a date column, however it spells them: 2026-12-01, 20261201, or a date or timestamp type."""

import logging
import re
from dataclasses import dataclass
from datetime import date, timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.spark.names import find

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


def latest_day(frame: DataFrame, column: str, what: str) -> date:
    day = day_of(find(frame, column))
    latest = frame.where(day.rlike(_DAY)).agg(F.max(day)).collect()[0][0]
    if latest is None and frame.isEmpty():
        raise InputError(f"{what} has no rows. Load the data first.")
    if latest is None:
        raise InputError(f'{what} has no day in "{column}". Write days as 2026-12-01 or 20261201.')
    return date.fromisoformat(latest)


def select_days(frame: DataFrame, window: DayRange, what: str) -> DataFrame:
    """The window's rows. Every day must have some."""
    day, wanted = day_of(find(frame, window.column)), window.days()
    unclear = day.isNull() | ~day.rlike(_DAY)
    counts = frame.where(day.isin(wanted) | unclear).groupBy(day).count().limit(len(wanted) + 2)
    found = {row[0]: row[1] for row in counts.collect()}
    if undated := found.pop(None, 0):
        log.warning('%s: %s rows have no "%s" and are left out.', what, f"{undated:,}", window.column)
    if strange := sorted(set(found) - set(wanted)):
        raise InputError(f'{what}: "{window.column}" holds "{strange[0]}". Write days as 2026-12-01 or 20261201.')
    require_days(window, set(found), what)
    return frame.where(day.isin(wanted))


def require_days(window: DayRange, present: set[str], what: str) -> None:
    if missing := [day for day in window.days() if day not in present]:
        remedy = "Load the data, or change --date" + (" or data.window_days." if window.length > 1 else ".")
        raise InputError(f"{what} has no rows for {window.column} = {', '.join(missing[:10])}. {remedy}")
