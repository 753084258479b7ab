"""A frame's columns, described for the planner."""

from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.plan import SAMPLE, ColumnType, Hints, Holds, Planner
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.names import find

_HOLDS = {
    T.StringType: Holds.TEXT,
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

    described = {
        name: ColumnType(
            holds(kind), kind.simpleString(), holds(kind.elementType) if isinstance(kind, T.ArrayType) else None
        )
        for name, kind in types.items()
    }
    return Planner(spec, described, first_rows, hints)


def holds(kind: T.DataType) -> Holds:
    """Spark reads unsigned 64-bit integers, and warehouses write integers, as decimals with no fraction."""
    if isinstance(kind, T.FractionalType) and getattr(kind, "scale", 1) > 0:
        return Holds.FRACTION
    return next((found for family, found in _HOLDS.items() if isinstance(kind, family)), Holds.OTHER)
