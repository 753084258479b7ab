"""A short cut past the encoder for a request of plain Python values, where Arrow's cost for each call would dominate.

It takes only values whose text leaves no doubt, and leaves all else, every error included, to the encoder.
"""

from collections.abc import Mapping
from itertools import chain
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.core.compiled import compiled
from lsplm_spark.features.column import MAX_ELEMENTS, Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashing import hash_texts
from lsplm_spark.features.terms import NUMERALS

_NULL = type(None)
_TEXTS, _IDS, _NUMBERS = {str, _NULL}, {str, int, np.int64, _NULL}, {float, int, np.float64, _NULL}
_LISTS, _TEXT = {list, tuple, _NULL}, pa.string()
_BINS = np.array([*NUMERALS.to_pylist(), None], object)


def is_plain(column: Column) -> bool:
    return column.kind in (Kind.CATEGORY, Kind.BINNED) or (column.kind is Kind.LIST and not column.half_life)


def plain_features(encoder: Encoder, lists: Mapping[str, list[Any]]) -> tuple[NDArray, NDArray, NDArray] | None:
    """The number of features in each row, their ids and their values, all column by column."""
    counts: list[int] = []
    texts: list[str | None] = []
    try:
        for column in encoder.columns:
            values = lists[column.name]
            if column.kind is Kind.LIST:
                if not _LISTS.issuperset(map(type, values)):
                    return None
                values = [(None,) if value is None else value for value in values]
                counts += map(len, values)
                values = list(chain.from_iterable(values))
            else:
                counts += [1] * len(values)
            if (found := _texts(column, values)) is None:
                return None
            texts += found
        text = pa.array(texts, _TEXT)
    except (ValueError, OverflowError):
        return None
    sizes = np.array(counts, np.int64)
    columns, weights, longest = _spread(sizes, len(encoder.columns))
    ids = hash_texts(text, encoder.seeds[columns])
    if text.null_count:
        ids = np.where(text.is_null().to_numpy(zero_copy_only=False), encoder.missing_ids[columns], ids)
    return None if longest > MAX_ELEMENTS else (sizes, ids, weights)


def _texts(column: Column, values: list[Any]) -> list[str | None] | None:
    types = set(map(type, values))
    if column.kind is Kind.BINNED:
        if not types <= _NUMBERS:
            return None
        numbers = np.array(values, np.float64)
        return _BINS[np.where(numbers == numbers, np.searchsorted(column.edges, numbers, "right"), -1)].tolist()
    if not types <= _IDS or (column.whole_numbers and str in types and "." in "".join(map(str, values))):
        return None
    return values if types <= _TEXTS else [None if value is None else str(value) for value in values]


@compiled
def _spread(counts: NDArray, columns: int) -> tuple[NDArray, NDArray, int]:
    """Each feature's column and value, and the largest count."""
    places, values, entry = np.empty(counts.sum(), np.int64), np.empty(counts.sum(), np.float32), 0
    for place, count in enumerate(counts):
        column, value = place * columns // len(counts), 1 / np.sqrt(count)
        for _ in range(count):
            places[entry], values[entry] = column, value
            entry += 1
    return places, values, counts.max()
