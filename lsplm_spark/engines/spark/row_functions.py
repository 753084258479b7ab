"""A column that Python computes from some others. Unlike `mapInArrow`, it leaves the rest of the frame alone.

So only those columns pass through Python, the frame's columns keep their identity, and filters go down to the scan.
"""

from collections.abc import Callable
from functools import partial
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from lsplm_spark.engines.spark.columns import arrow_type, named
from lsplm_spark.engines.spark.session import where_allowed

RowFunction = Callable[[pa.RecordBatch], pa.StructArray]  # it gives one value for each row
_MOMENT = "yyyy-MM-dd'T'HH:mm:ss.SSSSSSxxx"


def computed(frame: DataFrame, names: list[str], function: RowFunction, result: pa.Schema) -> Column:
    """A struct with the fields of `result`. The function's batches have the columns `names`."""
    kinds = [frame.schema[name].dataType for name in names]
    columns = [_unwrapped(named(name), kind) for name, kind in zip(names, kinds, strict=True)]
    if '"type":"udt"' in frame.schema.json():  # Spark 4.3's shortcut from a Parquet scan fails on a vector
        with where_allowed():
            frame.sparkSession.conf.set("spark.sql.execution.arrow.pythonUDF.columnarInput.enabled", "false")
    if hasattr(F, "arrow_udf"):  # from Spark 4.1

        def on_arrow(*arrays: pa.Array) -> pa.Array:
            return function(pa.RecordBatch.from_arrays(list(arrays), names))

        return F.arrow_udf(on_arrow, from_arrow_schema(result))(*columns)  # type: ignore[call-overload]
    return _through_pandas(dict(zip(names, kinds, strict=True)), columns, function, result)


def _unwrapped(column: Column, kind: T.DataType) -> Column:
    """A vector as its struct."""
    return F.unwrap_udt(column) if isinstance(kind, T.UserDefinedType) else column


def _through_pandas(
    kinds: dict[str, T.DataType], columns: list[Column], function: RowFunction, result: pa.Schema
) -> Column:
    schema = pa.schema({name: arrow_type(kind) for name, kind in kinds.items()})
    carriers = [arrow_type(_carrier(kind)) for kind in kinds.values()]

    def on_pandas(*values: pd.Series) -> pd.DataFrame:
        arrays = map(_from_pandas, values, carriers, schema.types)
        found = function(pa.RecordBatch.from_arrays(list(arrays), schema=schema))
        return pa.RecordBatch.from_struct_array(found).to_pandas()

    return F.pandas_udf(on_pandas, from_arrow_schema(result))(*map(_carried, columns, kinds.values()))  # type: ignore[call-overload]


def _carrier(kind: T.DataType) -> T.DataType:
    """A type that pandas leaves as it is. It makes floats of integers beside a null, and drops a time's zone."""
    match kind:
        case T.ArrayType():
            return T.ArrayType(_carrier(kind.elementType))
        case T.MapType():
            return T.MapType(_carrier(kind.keyType), _carrier(kind.valueType))
        case T.LongType() | T.TimestampType() | T.TimestampNTZType():
            return T.StringType()
        case T.IntegralType():
            return T.DoubleType()
    return kind


def _carried(column: Column, kind: T.DataType) -> Column:
    if isinstance(kind, T.TimestampType):
        return F.date_format(column, _MOMENT)
    if isinstance(kind, T.ArrayType) and isinstance(kind.elementType, T.TimestampType):
        return F.transform(column, partial(_carried, kind=kind.elementType))
    return column if _carrier(kind) == kind else column.cast(_carrier(kind))


def _from_pandas(values: Any, carrier: pa.DataType, kind: pa.DataType) -> pa.Array:
    if isinstance(values, pd.DataFrame):  # a vector, whose first field is null only where all of it is
        fields = [pa.array(values[field.name], field.type, from_pandas=True) for field in kind]
        return pa.StructArray.from_arrays(fields, fields=list(kind), mask=fields[0].is_null())
    return pa.array(values, carrier, from_pandas=True).cast(kind)
