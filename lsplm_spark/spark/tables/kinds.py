"""A frame's columns, described for the planner."""

from functools import reduce
from operator import or_

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.ids import TEXT_ELEMENTS, TEXT_ROWS
from lsplm_spark.features.plan import SAMPLE, ColumnType, Hints, Holds, Planner
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.names import by_place, find

_HOLDS = {
    T.StringType: Holds.TEXT,
    T.CharType: Holds.TEXT,
    T.VarcharType: Holds.TEXT,
    T.NumericType: Holds.WHOLE,
    T.BooleanType: Holds.FLAG,
    T.NullType: Holds.NOTHING,
    T.DateType: Holds.DAY,
    T.TimestampType: Holds.TIME,
    T.TimestampNTZType: Holds.TIME,
    T.ArrayType: Holds.ARRAY,
    T.MapType: Holds.MAP,
    VectorUDT: Holds.VECTOR,
    T.StructType: Holds.STRUCT,
}


def planner_of(frame: DataFrame, spec: FeatureSpec, hints: Hints) -> Planner:
    types = {name: frame.schema[found].dataType for name, found in match_names(spec.inputs, frame.columns).items()}

    def first_rows(name: str) -> list:
        column = find(frame, name)
        if isinstance(types[name], VectorUDT):
            return [row[0] for row in frame.select(column).where(column.isNotNull()).take(1)]
        return [row[0] for row in frame.where(F.size(column) > 0).select(column.cast("array<string>")).take(SAMPLE)]

    def some_texts(name: str) -> Column:
        column = find(frame, name)
        if isinstance(types[name], T.MapType):
            column = F.map_keys(column)
        return F.slice(column, 1, TEXT_ELEMENTS) if _element(types[name]) else F.array(column)

    def first_texts(names: list[str]) -> dict[str, list[str]]:
        """A column that the first rows leave empty gets another look, among the rows that have it."""
        filled = frame.where(reduce(or_, (find(frame, name).isNotNull() for name in names)))
        rows = by_place(filled.select(list(map(some_texts, names)))).take(TEXT_ROWS)
        found = {name: [text for row in rows for text in row[at] or () if text] for at, name in enumerate(names)}
        empty = [name for name in names if not found[name]]
        return found | (first_texts(empty) if 0 < len(empty) < len(names) and len(rows) == TEXT_ROWS else {})

    described = {name: ColumnType(holds(kind), kind.simpleString(), _element(kind)) for name, kind in types.items()}
    return Planner(spec, described, first_rows, first_texts, hints)


def _element(kind: T.DataType) -> Holds | None:
    if isinstance(kind, T.MapType):
        return holds(kind.keyType)
    return holds(kind.elementType) if isinstance(kind, T.ArrayType) else None


def holds(kind: T.DataType) -> Holds:
    """Spark reads unsigned 64-bit integers, and warehouses write integers, as decimals with no fraction."""
    if isinstance(kind, T.FractionalType) and getattr(kind, "scale", 1) > 0:
        return Holds.FRACTION
    return next((found for family, found in _HOLDS.items() if isinstance(kind, family)), Holds.OTHER)
