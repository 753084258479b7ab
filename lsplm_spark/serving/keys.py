"""The keys that tell items apart. They follow the rule for ids, and are handed back as they were given."""

from dataclasses import replace
from datetime import datetime
from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column, Form, Kind
from lsplm_spark.features.values.casts import text_of
from lsplm_spark.features.values.ids import TEXT_ROWS, id_of, ids_of, with_form


def key_column(name: str, keys: pa.Array) -> Column:
    """How keys like these are compared."""
    if pa.types.is_nested(keys.type):
        raise InputError(f'The key "{name}" holds {keys.type}. Name a column of integers or text.')
    column = Column(name, Kind.CATEGORY, form=Form.NUMBER)
    if keys.type != pa.string():
        return column
    sample = keys.drop_null()[:TEXT_ROWS].to_pylist()
    found = with_form(column, sample)
    are_numbers = not found.flag and all(id_of(found, text) for text in sample)  # "y" and "NA" are keys like any other
    return found if are_numbers else replace(column, form=Form.TEXT)


def ids_of_keys(column: Column, keys: pa.Array) -> pa.StringArray:
    if pa.types.is_timestamp(keys.type):
        return pa.array([id_of_key(column, key) for key in keys.to_pylist()], pa.string())
    return ids_of(column, keys)


def checked_ids(column: Column, keys: pa.Array) -> pa.StringArray:
    """Each key's id, which must be there, and differ from the others."""
    ids = ids_of_keys(column, keys)
    if ids.null_count:
        raise InputError(f'The key "{column.name}" is null in {ids.null_count:,} items. Give each item one.')
    values, counts = ids.value_counts().flatten()
    if len(values) < len(ids):
        repeated = values.filter(pc.greater(counts, 1))[0]
        raise InputError(f'The key "{column.name}" holds {repeated} more than once. Keep one row for each item.')
    return ids


def widest(kind: pa.DataType) -> pa.DataType:
    """So that later keys may be larger than the first."""
    if pa.types.is_integer(kind) and kind != pa.uint64():
        return pa.int64()
    return pa.float64() if pa.types.is_floating(kind) else kind


def as_type(column: Column, keys: pa.Array, ids: pa.StringArray, kind: pa.DataType) -> pa.Array:
    """In the type of earlier keys, which must not change what they mean: "007" is no 7."""
    if keys.type == kind:
        return keys
    try:
        converted = ids.cast(kind)
        changed = ids.filter(pc.not_equal(ids_of_keys(column, converted), ids))
    except pa.ArrowException:
        changed = keys
    if len(changed):
        raise InputError(
            f'The key "{column.name}" holds {changed[0].as_py()!r} or another value that is no {kind}, as the earlier '
            "items' keys are. Convert it, or make a catalogue with text keys."
        )
    return converted


def id_of_key(column: Column, key: Any) -> str | None:
    """Of one of Python's values. None for a missing one."""
    text = key.isoformat() if isinstance(key, datetime) else text_of(key, column.name, fractions=True)
    return None if text is None else id_of(column, text)
