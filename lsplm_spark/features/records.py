"""Python's own containers as the Arrow columns that the encoder reads."""

from collections.abc import Mapping, Sequence
from typing import Any

import pyarrow as pa

from lsplm_spark.errors import InputError
from lsplm_spark.features.casts import as_text
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder

_TEXTS = pa.list_(pa.string())
_VECTOR = pa.struct(
    {"type": pa.int8(), "size": pa.int32(), "indices": pa.list_(pa.int32()), "values": pa.list_(pa.float64())}
)


def sliceable(rows: Any) -> Any:
    """A list or a pandas frame as it is, and any other frame, such as Polars's, as an Arrow table."""
    if isinstance(rows, Mapping):
        raise InputError("Rows must be a list of dicts, a data frame or an Arrow table. Put a single row in a list.")
    return pa.table(rows) if hasattr(rows, "__arrow_c_stream__") and not hasattr(rows, "iloc") else rows


def arrays_of(rows: Any, encoder: Encoder) -> dict[str, pa.Array]:
    """The encoder's inputs, from a list of dicts, a pandas frame or an Arrow table."""
    if isinstance(rows, pa.Table):
        return {name: rows[found].combine_chunks() for name, found in encoder.input_names(rows.schema.names).items()}
    if not isinstance(rows, Sequence):
        names = encoder.input_names(list(rows.columns))
        return {column.name: _array(column, rows[names[column.name]].tolist()) for column in encoder.inputs}
    try:
        return {column.name: _array(column, [row[column.name] for row in rows]) for column in encoder.inputs}
    except KeyError:  # another letter case, or an error that names the column
        return arrays_of(
            [{name: row[found] for name, found in encoder.input_names(list(row)).items()} for row in rows], encoder
        )


def _array(column: Column, values: list[Any]) -> pa.Array:
    try:
        if column.kind is Kind.MAP:
            entries = [None if _is_null(value) else _entries(column, value) for value in values]
            return pa.array(entries, pa.map_(pa.string(), pa.string()))
        if column.kind is Kind.VECTOR:
            return pa.array([None if _is_null(value) else _vector(column, value) for value in values], _VECTOR)
        try:
            return pa.array(values, _likely_type(column, values), from_pandas=True)
        except (pa.ArrowException, OverflowError, TypeError):  # mixed types, such as 7 and "7": each by itself
            return pa.array([_as_texts(column, value) for value in values])
    except InputError:
        raise
    except (pa.ArrowException, ValueError, TypeError, OverflowError) as error:
        raise InputError(f'Column "{column.name}" does not hold one {column.kind} a row: {error}') from None


def _likely_type(column: Column, values: list[Any]) -> pa.DataType | None:
    """Naming the type spares Arrow a pass to infer it. A wrong guess fails, and never changes a value."""
    first = values[0]
    if type(first) is list and first and type(first[0]) is str:
        return _TEXTS if str not in map(type, values) else None  # Arrow would spell a text out
    if type(first) is str:
        return pa.string()
    return pa.float64() if type(first) is float and column.kind in (Kind.BINNED, Kind.CONTINUOUS) else None


def _as_texts(column: Column, value: Any) -> str | list | None:
    if _is_null(value):
        return None
    if hasattr(value, "__len__") and not isinstance(value, str | bytes):
        return [_as_texts(column, element) for element in value]
    if column.kind in (Kind.BINNED, Kind.CONTINUOUS) and not isinstance(value, str):
        return repr(float(value))
    return str(value) if type(value) in (int, str) else as_text(pa.array([value]), column.name)[0].as_py()


def _entries(column: Column, value: Any) -> list[tuple[Any, str | None]]:
    pairs = dict(value).items()
    return [(_as_texts(column, key), None if _is_null(number) else repr(float(number))) for key, number in pairs]


def _vector(column: Column, value: Any) -> dict[str, Any]:
    """From a sequence of numbers, a dict by index, or one of Spark's vectors."""
    if isinstance(value, Mapping):
        return {"size": column.size, "indices": list(map(int, value)), "values": list(map(float, value.values()))}
    if hasattr(value, "indices"):
        return {"size": value.size, "indices": value.indices.tolist(), "values": value.values.tolist()}
    return {"values": list(map(float, value))}


def _is_null(value: Any) -> bool:
    """None, NaN, or one of pandas's own markers."""
    return (
        value is None or (isinstance(value, float) and value != value) or type(value).__name__ in ("NAType", "NaTType")
    )
