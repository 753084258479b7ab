"""A short cut past the encoder for a request of plain Python values, where Arrow's cost for each call would dominate.

It takes only values whose text leaves no doubt, and leaves all else, every error included, to the encoder.
"""

from collections.abc import Mapping
from functools import lru_cache, reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.compiled import compiled
from lsplm_spark.features.column import MAX_ELEMENTS, Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashing import hash_joined, hash_texts
from lsplm_spark.features.terms import NUMERALS

_NULL = type(None)
_IDS, _NUMBERS, _LISTS = {str, int, np.int64, _NULL}, {float, int, np.float64, _NULL}, {list, tuple, _NULL}


def is_plain(column: Column) -> bool:
    return column.kind in (Kind.CATEGORY, Kind.BINNED) or (column.kind is Kind.LIST and not column.half_life)


def plain_features(encoder: Encoder, lists: Mapping[str, list[Any]]) -> tuple[NDArray, NDArray, NDArray] | None:
    """The number of features in each row, their ids and their values, all column by column."""
    counts, ids = np.ones((len(encoder.columns), len(lists[encoder.columns[0].name])), np.int64), []
    try:
        for place, column in enumerate(encoder.columns):
            values, seed, missing = lists[column.name], encoder.seeds[place], encoder.missing_ids[place]
            if column.kind is Kind.LIST:
                if not (types := set(map(type, values))) <= _LISTS:
                    return None
                values = [(None,) if value is None else value for value in values] if _NULL in types else values
                counts[place], values = np.fromiter(map(len, values), np.int64, len(values)), reduce(iadd, values, [])
            hashed = _of_numbers if column.kind is Kind.BINNED else _of_ids
            if (found := hashed(column, values, seed, missing)) is None:
                return None
            ids.append(found)
    except (ValueError, OverflowError):
        return None
    weights, longest = _spread(counts.ravel())
    return None if longest > MAX_ELEMENTS else (counts.ravel(), np.concatenate(ids), weights)


def _of_ids(column: Column, values: list[Any], seed: int, missing: int) -> NDArray | None:
    try:
        joined, nulls = "\0".join(values), False
    except TypeError:  # not all are text
        if not (types := set(map(type, values))) <= _IDS:
            return None
        joined, nulls = "\0".join(map(str, values)), _NULL in types
    ids = None if column.whole_numbers and "." in joined else hash_joined(joined, len(values), seed)
    if nulls and ids is not None:
        ids[[place for place, value in enumerate(values) if value is None]] = missing
    return ids


def _of_numbers(column: Column, values: list[Any], seed: int, missing: int) -> NDArray | None:
    if not _NUMBERS.issuperset(map(type, values)):
        return None
    return _binned(np.array(values, np.float64), *_bins(column.edges, seed), missing)


@lru_cache(maxsize=4096)
def _bins(edges: tuple[float, ...], seed: int) -> tuple[NDArray, NDArray]:
    """The edges, and the ids of the bins around them."""
    return np.array(edges, np.float64), hash_texts(NUMERALS[: len(edges) + 1], np.full(len(edges) + 1, seed))


@compiled
def _binned(numbers: NDArray, edges: NDArray, ids: NDArray, missing: int) -> NDArray:
    return np.where(np.isnan(numbers), missing, ids[np.searchsorted(edges, numbers, "right")])


@compiled
def _spread(counts: NDArray) -> tuple[NDArray, int]:
    """Each feature's value, and the largest count."""
    values, entry = np.empty(counts.sum(), np.float32), 0
    for count in counts:
        values[entry : entry + count] = 1 / np.sqrt(count)
        entry += count
    return values, counts.max()
