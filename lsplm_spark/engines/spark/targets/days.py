"""One day's scores in a table's date column."""

from datetime import timedelta

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.spark.columns import TIME_TYPES, find, named, type_of


def rows_of_day(table: DataFrame, day: DayRange) -> Column:
    return is_of_day(find(table, day.column), type_of(table, day.column), day)


def is_of_day(column: Column, kind: T.DataType, day: DayRange) -> Column:
    """By plain comparisons, which every kind of table can prune and overwrite by."""
    assert day.last is not None
    if isinstance(kind, TIME_TYPES):
        after = F.lit((day.last + timedelta(1)).isoformat()).cast(kind)
        return (column >= first_values_of(kind, day)[0]) & (column < after)
    return column.isin(*day.spellings()) if isinstance(kind, T.StringType) else column == int(day.spellings()[1])


def first_values_of(kind: T.DataType, day: DayRange) -> list[Column]:
    """With which the day begins, in each spelling that a column of that type may have."""
    text, compact = day.spellings()
    spellings = [text] if isinstance(kind, TIME_TYPES) else [text, compact] if kind == T.StringType() else [compact]
    return [F.lit(each).cast(kind) for each in spellings]


def with_one_day(scores: DataFrame, day: DayRange, kind: T.DataType | None) -> DataFrame:
    """The date column as a partition's value: of the table's type, or else of its own without any time of day."""
    column = find(scores, day.column)
    own = type_of(scores, day.column)
    text, compact = day.spellings()
    if isinstance(kind or own, T.IntegralType):
        value = F.lit(compact).cast(kind or own)
    elif isinstance(kind or own, T.StringType):
        value = F.when(column.cast("string") == compact, compact).otherwise(text)
    elif isinstance(kind, T.TimestampType | T.TimestampNTZType):
        value = column.cast(kind)
    else:
        value = F.lit(text).cast("date")
    others = [named(name) for name in scores.columns if name.lower() != day.column.lower()]
    return scores.select(*others, value.alias(day.column))
