"""Scores for a part of a source must not replace those for all of it."""

from statistics import median

from lsplm_spark.config.data import Reading
from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.interface import Engine
from lsplm_spark.errors import InputError
from lsplm_spark.pipeline.read.days import count_days
from lsplm_spark.pipeline.read.sources import Source, open_source

_MOST = 0.1  # of the rows that should get a score
_WHOLE_DAY = 0.75  # of the median day's rows


def require_coverage(source: Source, rows: int, reading: Reading) -> None:
    """`rows` of the source get a score."""
    address = source.name
    malformed = source.left_out.malformed
    lost = source.left_out.malformed + source.left_out.no_day
    remedy = "Mend the file, or check data.options and data.columns."
    if malformed > _MOST * (malformed + source.lines):
        lines = malformed + source.lines
        raise InputError(f"{address}: {malformed:,} of {lines:,} lines are malformed and would get no score. {remedy}")
    if lost <= _MOST * (lost + rows):
        return
    if source.window and _are_of_other_days(source.table.engine, address, reading, source.window, lost, rows):
        return
    cause = "are malformed" if 2 * malformed > lost else "have no day"
    remedy = remedy if 2 * malformed > lost else "Fill the date column, or leave them out with a sql: source."
    raise InputError(f"{address}: {lost:,} of {lost + rows:,} rows {cause} and would get no score. {remedy}")


def _are_of_other_days(engine: Engine, address: str, reading: Reading, window: DayRange, lost: int, rows: int) -> bool:
    """A lost row does not tell its day. They may have gathered over a long history, if the window lacks none."""
    history = open_source(engine, address, reading, None).table
    others = [count for day, count in count_days(history, window.column).items() if day and day not in window.days()]
    is_rare = lost <= _MOST * (lost + rows + sum(others))
    return is_rare and bool(others) and rows >= _WHOLE_DAY * median(others) * window.length
