"""A pandas, Polars or Arrow table as the batches that a Spark task would get."""

from collections.abc import Iterator
from dataclasses import dataclass
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.casts import as_text
from lsplm_spark.features.column import Column, Form, Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.fields import as_dict, field_paths, no_such_field, python_field, spelt
from lsplm_spark.features.hashing import chain, hash_texts
from lsplm_spark.features.ids import TEXT_ELEMENTS, TEXT_ROWS
from lsplm_spark.features.plan import SAMPLE, ColumnType, Hints, Holds, Planner
from lsplm_spark.features.records import arrays_of, as_array, names_in, sliceable
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.working_columns import DRAW, LABEL, PART, SESSION, USER, WEIGHT

_BATCH = 10_000
_HOLDS = {
    Holds.TEXT: (pa.types.is_string,),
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

        def first_texts(name: str) -> list[str]:
            rows = self.table[name].drop_null()[:TEXT_ROWS].to_pylist()
            if pa.types.is_map(types[name]):
                rows = [list(dict(row)) for row in rows]
            return [text for row in rows for text in (row[:TEXT_ELEMENTS] if type(row) is list else [row]) if text]

        types = {name: self.table[name].type for name in spec.inputs}
        described = {name: ColumnType(_holds(kind), str(kind), _element(kind)) for name, kind in types.items()}
        return Planner(spec, described, first_rows, lambda names: {name: first_texts(name) for name in names}, Hints())

    def batches(self, parts: NDArray) -> Iterator[pa.RecordBatch]:
        return iter(self.table.append_column(PART, pa.array(parts)).combine_chunks().to_batches(_BATCH))


def as_table(rows: Any) -> Any:
    if not (hasattr(rows, "iloc") or hasattr(rows, "__arrow_c_stream__")):
        raise InputError("With `features`, X must be a pandas, Polars or Arrow table. For an array, leave them out.")
    return sliceable(rows)


def column_of(rows: Any, name: str) -> pa.Array:
    """Of a pandas frame or an Arrow table. A category holds ids, even if they are floats or midnights."""
    anything = Encoder((Column(name, Kind.CATEGORY, form=Form.NUMBER),))
    if field_paths([name], names_in(rows)):
        return arrays_of(rows, anything)[name]
    column = rows[match_names([name], names_in(rows))[name]]
    if not isinstance(rows, pa.Table):
        if isinstance(next(iter(column.dropna().iloc[:1]), None), dict):
            return arrays_of(rows, Encoder((Column(name, Kind.MAP),)))[name]
        try:
            column = pa.table({name: pa.array(column, from_pandas=True)})[name]
        except (pa.ArrowException, OverflowError):  # mixed types
            return arrays_of(rows, anything)[name]
    values = as_array(column)
    is_category = pa.types.is_dictionary(column.type) and _holds(values.type) in (Holds.FRACTION, Holds.TIME)
    is_bytes = pa.types.is_binary(values.type) or pa.types.is_fixed_size_binary(values.type)
    return as_text(values, name, fractions=True) if is_category or is_bytes else values


def require_keys(rows: Any, wanted: list[str]) -> None:
    """An absent key of a dict or a map is null, so one that no row has must be misspelt."""
    for name, (column, steps) in field_paths(wanted, names_in(rows)).items():
        keys = set[str]()
        for value in rows[column]:
            parent = python_field(value.as_py() if isinstance(value, pa.Scalar) else value, steps[:-1])
            keys.update(map(str, as_dict(parent) or ()))
            if spelt(steps[-1], keys):
                break
        else:
            raise no_such_field(name, keys)


def _element(kind: pa.DataType) -> Holds | None:
    if pa.types.is_map(kind):
        return _holds(kind.key_type)
    return _holds(kind.value_type) if _holds(kind) is Holds.ARRAY else None


def _holds(kind: pa.DataType) -> Holds:
    return next((holds for holds, tests in _HOLDS.items() if any(test(kind) for test in tests)), Holds.OTHER)
