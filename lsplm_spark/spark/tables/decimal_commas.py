"""Numbers as a European spreadsheet saves them: 1.250,75."""

import logging
import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.survey import NO_NUMBER
from lsplm_spark.spark.failures import error_when_read
from lsplm_spark.spark.names import named

log = logging.getLogger(__name__)

_EUROPEAN = r"^[-+]?(\d+|[1-9]\d{0,2}([.\s\u00a0\u202f]\d{3})+)(,\d+([eE][-+]?\d+)?)?$"
_ENGLISH = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+([eE][-+]?\d+)?)?$"


def may_have_decimal_commas(start: str, separator: str) -> bool:
    """Finding out takes a read. A file with tabs is spared that, unless its start has such a number."""
    return separator == ";" or (separator in ("\t", "\\t") and bool(re.search(r"\d,\d", start)))


def with_decimal_points(rows: DataFrame, names: list[str], separator: str) -> DataFrame:
    """A column is rewritten if it holds nothing but such numbers, and one of them cannot be English.

    One that could be either, as 1,250 or 1.250, follows the other columns of a file with semicolons. If those do not
    settle it, a comma is later refused as no number, and a point among whole numbers is refused here.
    """
    if not names:
        return rows
    facts = dict(zip(names, rows.agg(*(_facts(named(name)) for name in names)).collect()[0], strict=True))
    european = [name for name, found in facts.items() if found.european and not found.english]
    english = [name for name, found in facts.items() if found.english and not found.european]
    either = [name for name, found in facts.items() if found.european and found.english and found.marked]
    if separator == ";" and european and not english:
        european += either
    elif separator == ";" and bool(european) == bool(english):
        rows = rows.withColumns({name: _refused(name) for name in either if facts[name].whole})
    if european:
        log.info("Reading decimal commas in %s.", ", ".join(f'"{name}"' for name in european))
    return rows.withColumns({name: _with_point(named(name)) for name in european})


def _facts(text: Column) -> Column:
    is_marked = text.rlike("[.,]")
    return F.struct(
        F.every(text.rlike(_EUROPEAN) | text.rlike(NO_NUMBER)).alias("european"),
        F.every(text.rlike(_ENGLISH) | text.rlike(NO_NUMBER) | text.rlike(r"^[\d\s]+$")).alias("english"),
        F.some(is_marked).alias("marked"),
        F.some(text.rlike(r"^[-+]?\d+$")).alias("whole"),
    )


def _with_point(text: Column) -> Column:
    return F.when(text.rlike(_EUROPEAN), F.translate(text, ",. \u00a0\u202f", ".")).otherwise(text)


def _refused(name: str) -> Column:
    cause = f'Column "{name}" holds numbers such as 1.250 or 1,250, and nothing in the file says which mark is decimal.'
    return error_when_read(f"{cause} Save it without marks between thousands, or with commas between fields.")
