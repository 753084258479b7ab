"""The keys that tell items apart. They follow the rule for ids, and are handed back as they were given."""

from typing import Any

import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.errors import InputError
from lsplm_spark.features.casts import as_text, text_of
from lsplm_spark.features.column import Column, Form, Kind
from lsplm_spark.features.ids import TEXT_ROWS, id_of, ids_of, with_form


def key_column(name: str, keys: pa.Array) -> Column:
    """How keys like these are compared."""
    if pa.types.is_nested(keys.type):
        raise InputError(f'The key "{name}" holds {keys.type}. Name a column of integers or text.')
    sample = as_text(keys.drop_null()[:TEXT_ROWS], name, fractions=True)
    return with_form(Column(name, Kind.CATEGORY), sample.to_pylist())


def checked_ids(column: Column, keys: pa.Array) -> pa.StringArray:
    """Each key's id, which must be there, and differ from the others."""
    ids = ids_of(column, keys)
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
        changed = ids.filter(pc.not_equal(ids_of(column, converted), ids))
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
    text = text_of(key, column.name, column.form is Form.NUMBER)
    return None if text is None else id_of(column, text)
