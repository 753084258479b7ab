"""A column that Python computes from some others. Unlike `mapInArrow`, it leaves the rest of the frame alone.

So only those columns pass through Python, the frame's columns keep their identity, and filters go down to the scan.
"""

from collections.abc import Callable
from itertools import chain
from typing import Any

import pandas as pd
import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T
from pyspark.sql.pandas.types import from_arrow_schema

from lsplm_spark.engines.spark.columns import named
from lsplm_spark.engines.spark.through_pandas import received, sent

RowFunction = Callable[[pa.RecordBatch], pa.StructArray]  # it gives one value for each row


def computed(frame: DataFrame, names: list[str], function: RowFunction, result: pa.Schema) -> Column:
    """A struct with the fields of `result`. The function's batches have the columns `names`."""
    kinds = [frame.schema[name].dataType for name in names]
    columns = [_unwrapped(named(name), kind) for name, kind in zip(names, kinds, strict=True)]

    def on_arrow(*arrays: pa.Array) -> pa.Array:
        return function(pa.RecordBatch.from_arrays(list(arrays), names))

    def on_pandas(*values: pd.Series) -> pd.DataFrame:
        found = on_arrow(*map(received, values[::2], values[1::2], kinds))
        return pa.RecordBatch.from_struct_array(found).to_pandas()

    functions: Any = F  # its annotations know no function of any number of columns
    if hasattr(F, "arrow_udf"):  # from Spark 4.1
        return functions.arrow_udf(on_arrow, from_arrow_schema(result))(*columns)
    return functions.pandas_udf(on_pandas, from_arrow_schema(result))(*chain(*map(sent, columns, kinds)))


def read_row_by_row(frame: DataFrame) -> DataFrame:
    """Spark 4.3's shortcut from a Parquet scan to Python fails on a vector. This step ends it, and moves no row."""
    return frame.coalesce(2**31 - 1) if '"type":"udt"' in frame.schema.json() else frame


def _unwrapped(column: Column, kind: T.DataType) -> Column:
    """A vector as its struct."""
    return F.unwrap_udt(column) if isinstance(kind, T.UserDefinedType) else column
