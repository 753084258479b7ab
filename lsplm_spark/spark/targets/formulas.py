"""Text that a spreadsheet would run as a formula. An apostrophe before it makes it stay text."""

import re

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.spark.names import by_place

# A CSV input gives its numbers as text, and those are left alone.
_FORMULA = r"^(?![-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$)([\t\r]|\s*[-+=@][\s\S])"


def without_formulas(frame: DataFrame) -> tuple[DataFrame, int]:
    """With the number of cells that were changed, the header's too."""
    names = [f"'{name}" if re.search(_FORMULA, name) else name for name in frame.columns]
    count = sum(new != old for new, old in zip(names, frame.columns, strict=True))
    frame = by_place(frame)
    if texts := [field.name for field in frame.schema if isinstance(field.dataType, T.StringType)]:
        count += sum(frame.agg(*(F.count_if(F.col(name).rlike(_FORMULA)) for name in texts)).collect()[0])
        frame = frame.withColumns({name: _guarded(F.col(name)) for name in texts})
    return frame.toDF(*names), count


def _guarded(text: Column) -> Column:
    return F.when(text.rlike(_FORMULA), F.concat(F.lit("'"), text)).otherwise(text)
