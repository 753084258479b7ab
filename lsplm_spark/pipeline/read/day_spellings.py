"""The day that a value stands for, however it is spelt. A moment counts for its day in the engine's time zone."""

import re
from datetime import datetime

import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.engines.files.formats import partition_values_in
from lsplm_spark.features.values.times import DAY_AND_HOUR

DAY_TEXT = r"^\s*((?:19|20)\d\d)[-/.]?(0[1-9]|1[0-2])[-/.]?(0[1-9]|[12]\d|3[01]).*$"
_WITH_ZONE = r"\d:\d\d[\d:.]* ?(Z|UTC|[-+]\d\d:?(\d\d)?)$"
_TO_ISO = (r"UTC$", "Z"), (r" (?=Z$|[-+][\d:]+$)", ""), (r"(?<=[ T])(?=\d:)", "0")
_MONTHS = "jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"
_NAME = f"({'|'.join(_MONTHS)})[a-z]*"
_YEAR = r"((?:19|20)\d\d)"
# Other spellings that leave no doubt, with the groups of the year, the month and the day. 12/01/2026 does leave one.
_SPELLINGS = {
    rf"^\s*{_YEAR}[-/.](\d\d?)[-/.](\d\d?)(?!\d)": (1, 2, 3),
    rf"^\s*(\d\d?)\.(\d\d?)\.{_YEAR}": (3, 2, 1),
    rf"^\s*(?:[a-z]+,? )?(\d\d?)(?:st|nd|rd|th)?[-/. ]*{_NAME}[-/., ]*{_YEAR}": (3, 2, 1),
    rf"^\s*(?:[a-z]+,? )?{_NAME}[-/. ]*(\d\d?)(?:st|nd|rd|th)?[-/., ]+{_YEAR}": (3, 1, 2),
}
# The spellings that an engine can prune by: such a value that is of no wanted day is surely unwanted.
USUAL_DAY, _TIME_OF_DAY = r"(19|20)\d\d-?(0[1-9]|1[0-2])-?(0[1-9]|[12]\d|3[01])", r"([ T][\d:.]+)?$"


def days_of(values: pa.Array, zone: str) -> pa.StringArray:
    """As 2026-12-01. Text that is no day stays as it is."""
    if pa.types.is_timestamp(values.type):
        values = _by_the_clocks(values, zone).cast(pa.date32())
    coded = values.cast(pa.string()).dictionary_encode()
    # Without their times of day, few texts are left for Python.
    short = pc.replace_substring_regex(
        coded.dictionary, rf"^(\d{{4}}-\d\d-\d\d){_TIME_OF_DAY}", r"\1"
    ).dictionary_encode()
    days = pa.array([day_of(text, zone) for text in short.dictionary.to_pylist()], pa.string())
    return days.take(short.indices).take(coded.indices)


def day_of(text: str, zone: str = "UTC") -> str:
    if re.search(_WITH_ZONE, text) and (day := _in_zone(text, zone)):
        return day
    for pattern, groups in _SPELLINGS.items():
        if found := re.search(pattern, text.lower()):
            year, month, day = found.group(*groups)
            number = _MONTHS.index(month) + 1 if month in _MONTHS else int(month)
            return f"{year}-{number:02}-{int(day):02}"
    if found := re.search(DAY_AND_HOUR, text):
        return "20" + "-".join(found.groups())
    return "-".join(found.groups()) if (found := re.search(DAY_TEXT, text)) else text


def day_of_folder(folder: str, column: str, zone: str = "UTC") -> str | None:
    """The day that a partition's folder, such as `dt=20261201`, holds."""
    values = {key.lower(): value for key, value in partition_values_in(folder).items()}
    day = day_of(values.get(column.lower()) or "", zone)
    return day if re.match(DAY_TEXT, day) else None


def pattern_for(days: list[str]) -> str:
    """It matches every text that may be of one of these days, and few others."""
    wanted = "|".join(day.replace("-", "-?") for day in days)
    return rf"^(?!{USUAL_DAY}{_TIME_OF_DAY})|^({wanted})"


def _by_the_clocks(moments: pa.TimestampArray, zone: str) -> pa.TimestampArray:
    """One that names no zone stays as it is. Older versions of Arrow compute with no fixed offset."""
    unit = moments.type.unit
    if moments.type.tz and zone.startswith(("+", "-")):
        return pc.add(moments.cast(pa.timestamp(unit)), datetime.strptime(zone, "%z").utcoffset())
    return pc.local_timestamp(moments.cast(pa.timestamp(unit, moments.type.tz and zone)))


def _in_zone(text: str, zone: str) -> str | None:
    for pattern, replacement in _TO_ISO:
        text = re.sub(pattern, replacement, text.strip())
    try:
        moment = datetime.fromisoformat(text)
    except ValueError:
        return None
    return pa.scalar(moment, pa.timestamp("us", zone)).as_py().date().isoformat()
