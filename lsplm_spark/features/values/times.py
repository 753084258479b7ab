"""Moments, and their hour and weekday in a time zone. A moment that names no zone is in UTC."""

from bisect import bisect_left
from datetime import UTC, datetime, timedelta
from functools import lru_cache
from itertools import pairwise
from zoneinfo import ZoneInfo

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column
from lsplm_spark.features.values.casts import UNKNOWN, as_numbers, as_text

HOURS = [f"hour {hour}" for hour in range(24)]
WEEKDAYS = ["Monday", "Tuesday", "Wednesday", "Thursday", "Friday", "Saturday", "Sunday"]
FIRST_WEEKDAY = 3  # of 1 January 1970
PER_SECOND = {"seconds": 1, "milliseconds": 10**3, "microseconds": 10**6, "nanoseconds": 10**9}
# As 26120113 for 13:00 on 1 December 2026. What starts with 19 or 20 has its century.
DAY_AND_HOUR = r"^(0\d|1[0-8]|2[1-9]|[3-9]\d)(0[1-9]|1[0-2])(0[1-9]|[12]\d|3[01])(?:[01]\d|2[0-3])$"
_EPOCH = datetime(1970, 1, 1, tzinfo=UTC)
_TICKS = {"s": 1, "ms": 10**3, "us": 10**6, "ns": 10**9}
_EARLIEST, _LATEST = -2_208_988_800, 4_102_444_800  # the years 1900 and 2100
_SHORTEST_SEASON = 5 * 86_400  # no zone has changed its clocks and changed them back sooner
# To a form that Arrow reads: without fractions of a second, and with a time of day and a zone.
_ISO = (r"(:\d\d)[.,]\d+", r"\1"), (r" ?UTC$", "Z"), (r"^(\d{4}-\d\d-\d\d)$", r"\1T00:00")
_ISO_ZONE = (r" ([-+]\d\d(:?\d\d)?)$", r"\1"), (r"([T ]\d\d(:\d\d)*)$", r"\1Z")


def hours_and_weekdays(column: Column, values: pa.Array) -> tuple[NDArray[np.int64], NDArray[np.int64], NDArray]:
    """Weekdays count from Monday. The last array says which values are unknown."""
    since_1970, unknown = local_hours(column, values)
    days, hours = np.divmod(since_1970, 24)
    return hours, (days + FIRST_WEEKDAY) % 7, unknown


def local_hours(column: Column, values: pa.Array) -> tuple[NDArray[np.int64], NDArray]:
    """Since 1970 by the zone's clocks, and which values are unknown."""
    seconds = as_seconds(column, values)
    unknown = np.isnan(seconds)
    if len(outside := seconds[(seconds < _EARLIEST) | (seconds >= _LATEST)]):
        raise InputError(
            f'Column "{column.name}" holds a time outside the years 1900 to 2099 ({outside[0]:.0f} seconds from 1970). '
            "Check its unit in features.times, and write unknown times as null."
        )
    whole, (changes, offsets) = np.floor(np.where(unknown, 0, seconds)).astype(np.int64), clock_changes(column.zone)
    return (whole + offsets[np.searchsorted(changes, whole, "right")]) // 3600, unknown


def as_seconds(column: Column, values: pa.Array) -> NDArray[np.float64]:
    """Since 1970. Nulls become NaN."""
    if not pa.types.is_timestamp(values.type):
        if column.written in PER_SECOND:
            return as_numbers(values, column.name) / PER_SECOND[column.written]
        values = _parsed(column, pc.utf8_trim_whitespace(as_text(values, column.name)))
    whole = values.cast(pa.int64()).fill_null(0).to_numpy() // _TICKS[values.type.unit]
    return np.where(values.is_null().to_numpy(zero_copy_only=False), np.nan, whole)


@lru_cache
def clock_changes(zone: str) -> tuple[NDArray[np.int64], NDArray[np.int64]]:
    """When a zone's clocks change, and their seconds ahead of UTC before the first change and after each.

    Arrow's own conversion ignores summer time past the end of the system's table, and an ONNX graph needs the list.
    """
    place = UTC if zone == "UTC" else ZoneInfo(zone)

    def offset(second: int) -> int:
        return int(((_EPOCH + timedelta(seconds=second)).astimezone(place).utcoffset() or timedelta()).total_seconds())

    probes = [(second, offset(second)) for second in range(_EARLIEST, _LATEST + _SHORTEST_SEASON, _SHORTEST_SEASON)]
    changes = [
        start + bisect_left(range(start, stop), True, key=lambda second, before=before: offset(second) != before)  # type: ignore[misc]
        for (start, before), (stop, after) in pairwise(probes)
        if before != after
    ]
    return np.array(changes, np.int64), np.array([probes[0][1], *map(offset, changes)], np.int64)


def _parsed(column: Column, text: pa.StringArray) -> pa.TimestampArray:
    text = pc.if_else(pc.is_in(pc.utf8_lower(text), pa.array(UNKNOWN)), None, text)
    try:
        if column.written != "iso":
            return pc.strptime(pc.replace_substring_regex(text, r"^(\d+)\.0+$", r"\1"), column.written, "s")
        for pattern, replacement in (*_ISO, *_ISO_ZONE):
            text = pc.replace_substring_regex(text, pattern, replacement)
        return text.cast(pa.timestamp("s", "UTC"))
    except pa.ArrowInvalid as error:
        wanted = "2026-12-01 13:30:00" if column.written == "iso" else column.written
        cause = str(error).partition(" as a scalar")[0][:200]
        raise InputError(
            f'Column "{column.name}" must hold times written as {wanted}. {cause}. '
            "Say how they are written in features.times."
        ) from None
