"""A pandas, Polars or Arrow table as the batches that a Spark task would get."""

from collections.abc import Iterator
from contextlib import suppress
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.casts import as_text
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.fields import field_paths
from lsplm_spark.features.hashing import chain, hash_texts
from lsplm_spark.features.plan import SAMPLE, ColumnType, Hints, Holds, Planner
from lsplm_spark.features.records import arrays_of, sliceable, with_fields
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.working_columns import DRAW, LABEL, PART, SESSION, USER, WEIGHT

_BATCH = 10_000
_HOLDS = {
    Holds.TEXT: (pa.types.is_string, pa.types.is_large_string, pa.types.is_string_view),
    Holds.FRACTION: (pa.types.is_floating, lambda kind: pa.types.is_decimal(kind) and kind.scale > 0),
    Holds.WHOLE: (pa.types.is_integer, pa.types.is_decimal),
    Holds.FLAG: (pa.types.is_boolean,),
    Holds.NOTHING: (pa.types.is_null,),
    Holds.DAY: (pa.types.is_date,),
    Holds.TIME: (pa.types.is_timestamp,),
    Holds.MAP: (pa.types.is_map,),
    Holds.ARRAY: (pa.types.is_list, pa.types.is_large_list, pa.types.is_fixed_size_list),
    Holds.STRUCT: (pa.types.is_struct,),
}


@dataclass(frozen=True)
class Labelled:
    table: pa.Table  # the features' inputs, LABEL, WEIGHT, SESSION, USER and DRAW

    @classmethod
    def of(cls, rows: Any, spec: FeatureSpec, session: str | None, clicked: NDArray, weights: NDArray) -> "Labelled":
        """A session's rows are brought together, and get the draw that they would get on Spark."""
        columns = {name: column_of(rows, name) for name in spec.inputs}
        text = as_text(column_of(rows, session), session) if session else pa.nulls(len(clicked), pa.string())
        keys = pc.coalesce(text, pa.array(np.arange(len(text))).cast(pa.string()))
        hashes = hash_texts(keys, np.full(len(keys), chain("holdout")))
        sessions = pa.array(hashes, mask=np.array(text.is_null()))
        working = {LABEL: clicked, WEIGHT: weights, SESSION: sessions, USER: sessions, DRAW: hashes % 2**40 / 2**40}
        order = np.argsort(np.array(pa.array(hashes).dictionary_encode().indices), kind="stable")
        return cls(pa.table(columns | working).take(order))

    def planner(self, spec: FeatureSpec) -> Planner:
        def first_rows(name: str) -> list:
            filled = self.table[name].filter(pc.greater(pc.list_value_length(self.table[name]), 0))
            return [[None if each is None else str(each) for each in row] for row in filled[:SAMPLE].to_pylist()]

        types = {name: self.table[name].type for name in spec.inputs}
        elements = {name: _holds(kind.value_type) for name, kind in types.items() if _holds(kind) is Holds.ARRAY}
        described = {name: ColumnType(_holds(kind), str(kind), elements.get(name)) for name, kind in types.items()}
        return Planner(spec, described, first_rows, Hints())

    def batches(self, parts: NDArray) -> Iterator[pa.RecordBatch]:
        return iter(self.table.append_column(PART, pa.array(parts)).combine_chunks().to_batches(_BATCH))


def as_table(rows: Any) -> Any:
    if not (hasattr(rows, "iloc") or hasattr(rows, "__arrow_c_stream__")):
        raise InputError("With `features`, X must be a pandas, Polars or Arrow table. For an array, leave them out.")
    return sliceable(rows)


def column_of(rows: Any, name: str) -> pa.Array:
    """Of a pandas frame or an Arrow table. A pandas column of dicts is a map, unless a field of it is asked for."""
    if isinstance(rows, pa.Table):
        rows = with_fields(rows, [name])
        values = rows[match_names([name], rows.schema.names)[name]].combine_chunks()
    else:
        values, kind = None, Kind.CATEGORY
        if not field_paths([name], rows.columns):
            series = rows[match_names([name], list(rows.columns))[name]]
            if isinstance(next(iter(series.dropna()[:1]), None), dict):
                kind = Kind.MAP
            else:
                with suppress(pa.ArrowException, OverflowError):  # mixed types
                    values = pa.table({name: pa.array(series, from_pandas=True)})[name].combine_chunks()
        values = arrays_of(rows, Encoder((Column(name, kind),)))[name] if values is None else values
    values = values.dictionary_decode() if pa.types.is_dictionary(values.type) else values
    return values.cast(pa.string()) if _holds(values.type) is Holds.TEXT else values


def _holds(kind: pa.DataType) -> Holds:
    return next((holds for holds, tests in _HOLDS.items() if any(test(kind) for test in tests)), Holds.OTHER)
