"""A column's values as text or as numbers, whichever type they arrive in, where the meaning is clear."""

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.errors import InputError

UNKNOWN = "", "-", "?", "na", "n/a", "none", "null", "\\n"  # how exports spell a missing number, in lower case
_TEXTS = pa.string(), pa.large_string(), pa.string_view()
_EXACT_BELOW = {16: 2**11, 32: 2**24, 64: 2**53}  # by a float's bits: larger whole numbers may have been rounded


def as_text(values: pa.Array, name: str) -> pa.StringArray:
    """`7`, `7.0` and `"7"` all give "7"."""
    kind = values.type
    if kind == pa.string():
        return values
    if pa.types.is_dictionary(kind):
        return as_text(values.dictionary_decode(), name)
    if pa.types.is_floating(kind) or (pa.types.is_decimal(kind) and kind.scale > 0):
        return _whole_numbers(values, name).cast(pa.string())
    if pa.types.is_nested(kind) or pa.types.is_timestamp(kind):
        raise wrong_type(name, kind, "text, integers, booleans or dates")
    try:
        return values.cast(pa.string())
    except pa.ArrowException:
        raise wrong_type(name, kind, "text, integers, booleans or dates") from None


def without_point_zero(text: pa.StringArray, name: str) -> pa.StringArray:
    """Of ids that are whole numbers: "7.0" gives "7"."""
    if b"." not in (text.buffers()[2] or pa.py_buffer(b"")).to_pybytes():
        return text
    if len(rounded := text.filter(pc.match_substring_regex(text, r"(?i)^-?\d\.\d+e\+?\d+$"))):
        raise InputError(
            f'Column "{name}" is read as ids but holds {rounded[0]}, which has lost its last digits. '
            "Export ids as integers or text."
        )
    return pc.replace_substring_regex(text, r"^(-?\d+)\.0+$", r"\1")


def as_numbers(values: pa.Array, name: str) -> NDArray[np.float64]:
    """Nulls become NaN."""
    if pa.types.is_floating(values.type) or pa.types.is_integer(values.type):  # a cast costs more than small data
        return values.to_numpy(zero_copy_only=False).astype(np.float64, copy=False)
    if pa.types.is_dictionary(values.type):
        return as_numbers(values.dictionary_decode(), name)
    if values.type in _TEXTS:
        values = pc.utf8_trim_whitespace(values.cast(pa.string()))
        values = pc.if_else(pc.is_in(pc.utf8_lower(values), pa.array(UNKNOWN, values.type)), None, values)
    try:
        return values.cast(pa.float64(), safe=False).to_numpy(zero_copy_only=False)
    except pa.ArrowNotImplementedError:
        raise wrong_type(name, values.type, "numbers") from None
    except pa.ArrowInvalid as error:
        remedy = "Write numbers as 1234.5, and unknown ones as null."
        raise InputError(f'Column "{name}" must hold numbers. {str(error)[:200]}. {remedy}') from None


def wrong_type(name: str, found: pa.DataType, wanted: str) -> InputError:
    return InputError(f'Column "{name}" holds {found} where the model takes {wanted}. Convert it first.')


def _whole_numbers(values: pa.Array, name: str) -> pa.Array:
    numbers = as_numbers(values, name)
    missing = np.isnan(numbers)
    limit = _EXACT_BELOW.get(values.type.bit_width, 2**53)
    unclear = numbers[~missing & ((numbers != np.rint(numbers)) | (np.abs(numbers) >= limit))]
    if len(unclear):
        raise InputError(
            f'Column "{name}" is read as ids but holds {unclear[0]}, a fraction or too large a number for '
            f"{values.type} to keep exact. Pass ids as integers or text."
        )
    return pa.array(np.where(missing, 0, numbers).astype(np.int64), mask=missing)
