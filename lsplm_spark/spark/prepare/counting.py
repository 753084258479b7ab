"""Counting features on the executors. A table of counts has one row a feature id."""

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.core.compiled import compiled

# Over training rows: how many hold the feature, and the sums of weight times value, |value| and value squared.
TOTALS = ["count", "sum", "mass", "energy"]


def count_block(block: LabelledBlock, ids: NDArray[np.int64], columns: NDArray[np.int32], text: pa.Array) -> pa.Table:
    """The counts of a block whose indices point into the three arrays."""
    features, totals = block.features, np.zeros((len(ids), len(TOTALS)))
    importance = block.importance.astype(np.float64)
    by_session = np.add.reduceat(importance, features.offsets[:-1])
    _add_rows(*features.common.arrays, np.diff(features.offsets), by_session, totals)
    _add_rows(*features.own.arrays, np.ones(len(importance), np.int32), importance, totals)
    return pa.table({"id": ids, "column": columns, "text": text, **dict(zip(TOTALS, totals.T, strict=True))})


def merge_counts(tables: list[pa.Table]) -> pa.Table:
    """Adds in the order given, so the same tables always give the same sums."""
    table = pa.concat_tables(tables).combine_chunks()
    ids, slots, firsts = distinct(table["id"].to_numpy())
    totals = {name: np.bincount(slots, table[name].to_numpy(), len(ids)).astype(np.float64) for name in TOTALS}
    return pa.table({"id": ids, "column": table["column"].take(firsts), "text": table["text"].take(firsts), **totals})


def distinct(ids: NDArray[np.int64]) -> tuple[NDArray[np.int64], NDArray[np.int32], NDArray[np.int64]]:
    """The distinct ids, each entry's place among them, and for each one an entry that holds it."""
    encoded = pa.array(ids).dictionary_encode()
    slots, firsts = np.array(encoded.indices), np.empty(len(encoded.dictionary), np.int64)
    firsts[slots] = np.arange(len(slots))
    return np.array(encoded.dictionary), slots, firsts


@compiled
def _add_rows(
    starts: NDArray, indices: NDArray, values: NDArray, repeats: NDArray, importance: NDArray, totals: NDArray
) -> None:
    """A feature that a row holds several times counts once, with the sum of its values."""
    summed, pending = np.zeros(len(totals)), np.zeros(len(totals), np.bool_)
    for row in range(len(repeats)):
        for entry in range(starts[row], starts[row + 1]):
            summed[indices[entry]] += values[entry]
            pending[indices[entry]] = True
        for index in indices[starts[row] : starts[row + 1]]:
            if pending[index]:
                value, summed[index], pending[index] = summed[index], 0.0, False
                totals[index, 0] += repeats[row]
                totals[index, 1] += importance[row] * value
                totals[index, 2] += importance[row] * abs(value)
                totals[index, 3] += importance[row] * value * value
