"""One type for each column of some files: the one that Spark gives it."""

from collections.abc import Callable, Iterator, Mapping
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.engines.files.faults import clashing_types
from lsplm_spark.features.values.casts import as_numbers
from lsplm_spark.features.values.layouts import in_plain_layout

Values = Callable[[], Iterator[pa.Array]]  # of one column in one file
_NUMERIC = pa.types.is_integer, pa.types.is_floating, pa.types.is_decimal


def in_usual_type(values: pa.Array) -> pa.Array:
    """Moments are in microseconds and in UTC or no zone, and times of day are text."""
    values = in_plain_layout(values)
    kind = values.type
    if pa.types.is_timestamp(kind):
        return values.cast(pa.timestamp("us", kind.tz and "UTC"), safe=False)
    if pa.types.is_time(kind):
        text = values.cast(pa.time64("us"), safe=False).cast(pa.string())
        return pc.replace_substring_regex(text, r"\.0+$", "")
    if pa.types.is_list(kind) or pa.types.is_large_list(kind) or pa.types.is_fixed_size_list(kind):
        return values.cast(pa.list_(kind.value_type))
    return values


def common_type(name: str, types: Mapping[str, pa.DataType], values: Mapping[str, Values]) -> pa.DataType:
    """Both are by file. Whole numbers stay integers, and so ids, although a null made them floats on some day."""
    if len(set(types.values())) > 1:
        types = {
            file: kind for file, kind in types.items() if any(each.null_count < len(each) for each in values[file]())
        }
    kinds = list(dict.fromkeys(types.values())) or [pa.string()]
    if len(kinds) == 1:
        return kinds[0]
    if all(pa.types.is_timestamp(kind) or pa.types.is_date(kind) for kind in kinds):
        return pa.timestamp("us", "UTC")
    if all(map(pa.types.is_list, kinds)):
        elements = {file: partial(_elements, each) for file, each in values.items()}
        return pa.list_(common_type(name, {file: kind.value_type for file, kind in types.items()}, elements))
    if all(map(_is_whole_type, kinds)) and not all(pa.types.is_integer(kind) and kind != pa.uint64() for kind in kinds):
        return pa.decimal128(38, 0)
    others = [file for file, kind in types.items() if not pa.types.is_integer(kind)]
    if len(others) < len(types) and all(_are_whole(each) for file in others for each in values[file]()):
        return pa.int64()
    if all(map(_is_numeric, kinds)):
        return pa.float64()
    if all(map(pa.types.is_struct, kinds)):
        try:
            return pa.unify_schemas([pa.schema({name: kind}) for kind in kinds], promote_options="permissive").types[0]
        except pa.ArrowException:
            pass
    raise clashing_types(name, types)


def as_type(values: pa.Array, kind: pa.DataType) -> pa.Array:
    """For the `kind` that `common_type` found. NaN is no integer."""
    if values.type == kind:
        return values
    if values.null_count == len(values):
        return pa.nulls(len(values), kind)
    if pa.types.is_list(kind):
        offsets = np.concatenate([[0], np.cumsum(values.value_lengths().fill_null(0))]).astype(np.int32)
        return pa.ListArray.from_arrays(
            offsets, as_type(values.flatten(), kind.value_type), kind, mask=values.is_null()
        )
    if pa.types.is_floating(values.type):
        values = pc.if_else(pc.is_nan(values), None, values)
    return values.cast(kind, safe=False)


def _elements(lists: Values) -> Iterator[pa.Array]:
    return (each.flatten() for each in lists())


def _is_whole_type(kind: pa.DataType) -> bool:
    return pa.types.is_integer(kind) or (pa.types.is_decimal(kind) and kind.scale == 0)


def _is_numeric(kind: pa.DataType) -> bool:
    return any(test(kind) for test in _NUMERIC)


def _are_whole(values: pa.Array) -> bool:
    if values.type == pa.string():
        return pc.all(pc.match_substring_regex(values, r"^(0|-?[1-9]\d{0,17})$"), min_count=0).as_py()
    if not _is_numeric(values.type):
        return False
    numbers = as_numbers(values, "")
    numbers = numbers[~np.isnan(numbers)]
    return bool(((numbers == np.rint(numbers)) & (np.abs(numbers) < 2**53)).all())
