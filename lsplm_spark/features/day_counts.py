"""Each day's values, counted by column and label while the rows are encoded. They need no model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.compiled import compiled
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.merging import field_by_field

BUCKETS = 127  # of feature ids. One more, the last, is for missing values.


@dataclass(frozen=True)
class DayCounts:
    """Weights play no part. The last axis is for rows without and with a click."""

    values: NDArray[np.int64]  # (columns, buckets + 1, 2)
    rows: NDArray[np.int64]  # (2,)
    sessions: int

    __add__ = field_by_field


def count_days(hashed: HashedBlock, days: NDArray[np.int32], columns: int) -> dict[int, DayCounts]:
    """`days` numbers each row's day. A session's common values count for the day of its first row."""
    features, clicked = hashed.block.features, hashed.block.clicked
    present, slots = np.unique(days, return_inverse=True)
    cells = hashed.columns * (BUCKETS + 1) + np.where(hashed.missing, BUCKETS, hashed.ids % BUCKETS)
    by_row = np.column_stack([~clicked, clicked]).astype(np.int64)
    firsts = features.offsets[:-1]
    values = np.zeros((len(present), columns * (BUCKETS + 1), 2), np.int64)
    _add_uses(features.own.starts, features.own.indices, cells, slots, by_row, values)
    by_session = np.add.reduceat(by_row, firsts)
    _add_uses(features.common.starts, features.common.indices, cells, slots[firsts], by_session, values)
    rows = np.bincount(2 * slots + clicked, minlength=2 * len(present)).reshape(-1, 2)
    sessions = np.bincount(slots[firsts], minlength=len(present))
    return {
        day: DayCounts(values[slot].reshape(columns, BUCKETS + 1, 2), rows[slot], int(sessions[slot]))
        for slot, day in enumerate(present.tolist())
    }


@compiled
def _add_uses(starts: NDArray, indices: NDArray, cells: NDArray, days: NDArray, rows: NDArray, values: NDArray) -> None:
    for row in range(len(days)):
        for entry in range(starts[row], starts[row + 1]):
            values[days[row], cells[indices[entry]], 0] += rows[row, 0]
            values[days[row], cells[indices[entry]], 1] += rows[row, 1]
