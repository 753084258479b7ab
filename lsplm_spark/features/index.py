"""From feature ids to rows of the weight matrix."""

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled, compiled_step
from lsplm_spark.features.values.hashing import read_only


class FeatureIndex:
    """A hash table that is built once and asked often. Arrow's `index_in` would rebuild it for every batch."""

    def __init__(self, ids: NDArray[np.int64]) -> None:
        self._ids = np.array(ids)
        self._table = _build(self._ids, 1 << (2 * len(ids)).bit_length())

    def rows_of(self, ids: NDArray[np.int64]) -> NDArray[np.int32]:
        """Each id's place among the known ones, or -1."""
        return _look_up(self._table, self._ids, ids)


def distinct(ids: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
    """The distinct ids, each entry's place among them, and for each one the first entry that holds it."""
    return _distinct(read_only(ids.view()), 1 << (3 * len(ids) // 2).bit_length())


@compiled
def _distinct(ids: NDArray, size: int) -> tuple[NDArray, NDArray, NDArray]:
    table = np.full(size, -1, np.int32)
    known, firsts = np.empty(len(ids), np.int64), np.empty(len(ids), np.int64)
    places = np.empty(len(ids), np.int32)
    count = 0
    for entry, key in enumerate(ids):
        slot = _probe(table, known, key)
        if table[slot] < 0:
            table[slot], known[count], firsts[count] = count, key, entry
            count += 1
        places[entry] = table[slot]
    return known[:count], places, firsts[:count]


@compiled
def _build(ids: NDArray, size: int) -> NDArray:
    table = np.full(size, -1, np.int32)
    for row, key in enumerate(ids):
        table[_probe(table, ids, key)] = row
    return table


@compiled
def _look_up(table: NDArray, known: NDArray, ids: NDArray) -> NDArray:
    rows = np.empty(len(ids), np.int32)
    for i, key in enumerate(ids):
        rows[i] = table[_probe(table, known, key)]
    return rows


@compiled_step
def _probe(table: NDArray, known: NDArray, key: int) -> int:
    slot = key & (len(table) - 1)  # an id is a hash already
    while table[slot] >= 0 and known[table[slot]] != key:
        slot = (slot + 1) & (len(table) - 1)
    return slot
