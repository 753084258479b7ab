"""Scores for a part of a source must not replace those for all of it."""

from statistics import median

from pyspark.sql import SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.spark.tables.days import DayRange, day_of
from lsplm_spark.spark.tables.settings import Reading
from lsplm_spark.spark.tables.sources import Source, open_source

_MOST = 0.1  # of the rows that should get a score
_WHOLE_DAY = 0.75  # of the median day's rows


def require_coverage(source: Source, rows: int, address: str, reading: Reading) -> None:
    """`rows` of the source get a score."""
    malformed, lost = source.left_out.malformed, source.left_out.malformed + source.left_out.no_day
    remedy = "Mend the file, or check data.options and data.columns."
    if malformed > _MOST * (malformed + source.lines):
        lines = malformed + source.lines
        raise InputError(f"{address}: {malformed:,} of {lines:,} lines are malformed and would get no score. {remedy}")
    if lost <= _MOST * (lost + rows):
        return
    if source.window and _are_of_other_days(source.frame.sparkSession, address, reading, source.window, lost, rows):
        return
    cause = "are malformed" if 2 * malformed > lost else "have no day"
    remedy = remedy if 2 * malformed > lost else "Fill the date column, or leave them out with a sql: source."
    raise InputError(f"{address}: {lost:,} of {lost + rows:,} rows {cause} and would get no score. {remedy}")


def _are_of_other_days(
    spark: SparkSession, address: str, reading: Reading, window: DayRange, lost: int, rows: int
) -> bool:
    """A lost row does not tell its day. They may have gathered over a long history, if the window lacks none."""
    history = open_source(spark, address, reading, None).frame
    days = history.groupBy(day_of(history, window.column)).count().collect()
    others = [count for day, count in days if day and day not in window.days()]
    is_rare = lost <= _MOST * (lost + rows + sum(others))
    return is_rare and rows >= _WHOLE_DAY * median(others) * window.length
