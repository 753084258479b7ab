"""Lists that are written as text: `1|7|24`, or `[1, 7, 24]`."""

import ast
import json
import re

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import BRACKETS
from lsplm_spark.features.values.casts import UNKNOWN

_NUMBERS = re.compile(r"(?:[-+.\deE,\s]++|nan|None|null)*+")
_ELEMENT = re.compile(r"""[\s,]*+("(?:[^"\\]|\\.)*"|'(?:[^'\\]|\\.)*'|None(?=\s)|\.\.\.|[^,]+)""")
_NULLS = "null", "NULL", "None", "nan"


def split(text: pa.StringArray, separator: str, name: str) -> pa.ListArray:
    """Spaces around an element do not count, and nor do empty elements."""
    if separator == BRACKETS:
        coded = text.dictionary_encode()
        lists = [_printed(each.strip(), name) for each in coded.dictionary.to_pylist()]
        return pa.array(lists, pa.list_(pa.string())).take(coded.indices)
    pieces = pc.split_pattern(text, separator)
    elements = pc.utf8_trim_whitespace(pieces.flatten())
    kept = pc.not_equal(elements, "")
    starts = np.concatenate([[0], np.cumsum(kept.to_numpy(zero_copy_only=False))])[pieces.offsets.to_numpy()]
    return pa.ListArray.from_arrays(starts.astype(np.int32), elements.filter(kept), mask=text.is_null())


def _printed(text: str, name: str) -> list[str | None] | None:
    """As JSON, Python, NumPy or Spark prints a list. NumPy leaves the commas out, and Spark the quotes."""
    if text.lower() in (*UNKNOWN, "nan"):
        return None
    if text[0] + text[-1] != BRACKETS:
        raise InputError(
            f'Column "{name}" holds {text[:50]!r} where the model takes lists. Pass arrays, or write them as [1, 7].'
        )
    inside = text[1:-1].strip()
    is_numeric = _NUMBERS.fullmatch(inside)
    elements = inside.replace(",", " ").split() if is_numeric else [each.strip() for each in _ELEMENT.findall(inside)]
    if "..." in elements:
        raise InputError(f'Column "{name}" holds a list that was cut short with "...". Write it whole, as JSON.')
    return [_unquoted(each.removesuffix(".") if is_numeric else each) for each in elements if each]


def _unquoted(element: str) -> str | None:
    if len(element) < 2 or element[0] not in "\"'" or element[-1] != element[0]:
        return None if element in _NULLS else element
    if "\\" not in element:
        return element[1:-1]
    try:
        return json.loads(element) if element[0] == '"' else ast.literal_eval(element)
    except (ValueError, SyntaxError):
        return element[1:-1]
