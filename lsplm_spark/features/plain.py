"""A short cut past the encoder for a request of plain Python values, where Arrow's cost for each call would dominate.

It takes only text, integers, booleans and floats, and leaves all else, every error included, to the encoder.
"""

from collections.abc import Mapping
from functools import lru_cache, reduce
from operator import iadd
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.compiled import compiled
from lsplm_spark.features.casts import text_of
from lsplm_spark.features.column import MAX_ELEMENTS, Column, Form, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashing import hash_texts, xxh64
from lsplm_spark.features.ids import id_of, is_in_doubt
from lsplm_spark.features.terms import NUMERALS

_NULL = type(None)
_STAND_IN = "0"  # for a null, until its hash is replaced
_IDS, _NUMBERS, _LISTS = {str, int, bool, np.int64, _NULL}, {float, int, np.float64, _NULL}, {list, tuple, _NULL}


def is_plain(column: Column) -> bool:
    return column.kind in (Kind.CATEGORY, Kind.BINNED) or (column.kind is Kind.LIST and not column.half_life)


def plain_features(encoder: Encoder, lists: Mapping[str, list[Any]]) -> tuple[NDArray, list[NDArray], NDArray] | None:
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
    return None if longest > MAX_ELEMENTS else (counts.ravel(), ids, weights)


def _of_ids(column: Column, values: list[Any], seed: int, missing: int) -> NDArray | None:
    try:
        joined, nulls = "\0".join(values), []
    except TypeError:  # not all are text
        if not (types := set(map(type, values))) <= _IDS:
            return None
        nulls = [place for place, value in enumerate(values) if value is None] if _NULL in types else []
        texts = [text_of(value, column.name) or "" for value in values] if bool in types else list(map(str, values))
        for place in nulls:
            texts[place] = _STAND_IN
        joined = "\0".join(texts)
    ids, found, has_doubts = _hash_joined(_utf8(joined), len(values), seed, column.form is not Form.TEXT)
    if not values:
        return ids
    if found != len(values):  # one of them held a NUL itself
        return None
    if has_doubts or column.flag:
        texts = joined.split("\0")
        respelt = {text: id_of(column, text) for text in set(texts)}
        if None in respelt.values():
            nulls += [place for place, text in enumerate(texts) if respelt[text] is None]
        ids, *_ = _hash_joined(_utf8("\0".join([respelt[text] or "" for text in texts])), len(values), seed, False)
    if nulls:
        ids[nulls] = missing
    return ids


def _utf8(text: str) -> NDArray[np.uint8]:
    return np.frombuffer(text.encode(), np.uint8)


def _of_numbers(column: Column, values: list[Any], seed: int, missing: int) -> NDArray | None:
    if not _NUMBERS.issuperset(map(type, values)):
        return None
    return _binned(np.array(values, np.float64), *_bins(column.edges, seed), missing)


@lru_cache(maxsize=4096)
def _bins(edges: tuple[float, ...], seed: int) -> tuple[NDArray, NDArray]:
    """The edges, and the ids of the bins around them."""
    return np.array(edges, np.float64), hash_texts(NUMERALS[: len(edges) + 1], np.full(len(edges) + 1, seed))


@compiled
def _hash_joined(data: NDArray, count: int, seed: int, are_numbers: bool) -> tuple[NDArray, int, bool]:
    """The hashes of `count` texts that NUL separates, how many there really are, and whether any is in doubt."""
    hashes, found, start, has_doubts = np.empty(count, np.int64), 0, np.int64(0), False
    for at in range(len(data) + 1):
        if at == len(data) or data[at] == 0:
            if found < count:
                hashes[found] = xxh64(data, start, np.int64(at), np.uint64(seed))
                has_doubts |= is_in_doubt(data, start, np.int64(at), are_numbers)
            found, start = found + 1, np.int64(at + 1)
    return hashes, found, has_doubts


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
