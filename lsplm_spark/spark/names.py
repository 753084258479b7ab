"""Referring to users' columns, whatever characters their names hold."""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.fields import field_paths, no_such_field


def named(name: str) -> Column:
    """The column of exactly this name: a dot in it is no field access."""
    return F.col("`" + name.replace("`", "``") + "`")


def find(frame: DataFrame, name: str) -> Column:
    """The column that a user means by `name`, or an error that offers the closest."""
    return named(match_names([name], frame.columns)[name])


def find_all(frame: DataFrame, names: Iterable[str]) -> list[Column]:
    """Those columns, each under the name by which it was asked for."""
    return [named(found).alias(name) for name, found in match_names(names, frame.columns).items()]


def with_fields(frame: DataFrame, wanted: Iterable[str | None]) -> DataFrame:
    """With a column for each wanted field of a struct. JSON's objects are read as maps, so keys count as fields."""
    fields = {}
    for name, (found, steps) in field_paths(filter(None, wanted), frame.columns).items():
        column, kind = named(found), frame.schema[found].dataType
        for step in steps:
            if isinstance(kind, T.StructType):
                field = match_names([step], kind.names, f'the fields of "{found}"')[step]
                column, kind = column.getField(field), kind[field].dataType
            elif isinstance(kind, T.MapType) and kind.keyType == T.StringType():
                column, kind = column[step], kind.valueType
            elif kind != T.NullType():
                raise InputError(f'"{name}" names a field, but "{found}" holds {kind.simpleString()}. Check the name.')
        fields[name] = column
    return frame.withColumns(fields) if fields else frame


def require_keys(frame: DataFrame, wanted: Iterable[str]) -> None:
    """An absent key of a map is null, so one that no row has must be misspelt."""
    for name in field_paths(wanted, frame.columns):
        parent, _, key = name.rpartition(".")
        rows = with_fields(frame, [parent])
        maps = rows.select(find(rows, parent).alias("map"))
        if isinstance(maps.schema[0].dataType, T.MapType) and maps.where(F.map_contains_key("map", key)).isEmpty():
            keys = {row[0] for row in maps.select(F.explode(F.map_keys("map"))).take(1000)}
            raise no_such_field(name, keys)


def as_double(name: str) -> Column:
    """One of our own working columns as a number, or null. A plain cast throws in ANSI mode."""
    return F.expr(f"try_cast({name} as double)")


def hash_of(column: Column) -> Column:
    """Null for null, which `xxhash64` alone would give a hash."""
    return F.when(column.isNotNull(), F.xxhash64(column))


def by_place(frame: DataFrame) -> DataFrame:
    """Under names that are safe in `mapInArrow`, which minds dots and backticks."""
    return frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
