"""Numbers as a European spreadsheet saves them: 1.250,75."""

import logging
import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.survey import NO_NUMBER
from lsplm_spark.spark.names import named

log = logging.getLogger(__name__)

_EUROPEAN = r"^[-+]?(\d+|[1-9]\d{0,2}([.\s\u00a0\u202f]\d{3})+)(,\d+([eE][-+]?\d+)?)?$"
_EITHER = r"^[-+]?[1-9]\d{0,2},\d{3}$"  # 1,250 may be English too


def may_have_decimal_commas(start: str, separator: str) -> bool:
    """Finding out takes a read. A file without semicolons is spared that, unless its start has such a number."""
    return separator == ";" or bool(re.search(r'"[-+]?[\d.]+,\d+"' if separator == "," else r"\d,\d", start))


def with_decimal_points(rows: DataFrame, names: list[str]) -> DataFrame:
    """Those of these columns that hold nothing but such numbers are rewritten.

    That takes one number in the file whose comma can only be decimal. Without one, reading them as numbers fails.
    """
    if not names:
        return rows
    facts = dict(zip(names, rows.agg(*(_facts(named(name)) for name in names)).collect()[0], strict=True))
    european = {name: found for name, found in facts.items() if found.is_european}
    if not any(found.is_clear for found in european.values()):
        return rows
    chosen = [name for name, found in european.items() if found.has_marks]
    log.info("Reading decimal commas in %s.", ", ".join(f'"{name}"' for name in chosen))
    return rows.withColumns({name: _with_point(named(name)) for name in chosen})


def _facts(text: Column) -> Column:
    is_number = text.rlike(_EUROPEAN)
    return F.struct(
        F.every(is_number | text.rlike(NO_NUMBER)).alias("is_european"),
        F.some(text.contains(",") & ~text.rlike(_EITHER)).alias("is_clear"),
        F.some(is_number & text.rlike("[.,]")).alias("has_marks"),
    )


def _with_point(text: Column) -> Column:
    return F.when(text.rlike(_EUROPEAN), F.translate(text, ",. \u00a0\u202f", ".")).otherwise(text)
