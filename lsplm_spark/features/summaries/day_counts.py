"""Each day's values, counted by column and label while the rows are encoded. They need no model."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.summaries.merging import field_by_field

BUCKETS = 127  # of feature ids. One more, the last, is for missing values.
_SAMPLED_ROWS = 1024


@dataclass(frozen=True)
class Repeats:
    """How often each of a random sample of the distinct rows occurs: of those with the lowest hashes."""

    hashes: NDArray[np.int64]
    counts: NDArray[np.float64]

    @classmethod
    def of(cls, hashes: NDArray[np.int64], counts: NDArray | None = None) -> "Repeats":
        distinct, places = np.unique(hashes, return_inverse=True)
        return cls(distinct[:_SAMPLED_ROWS].copy(), np.bincount(places, counts)[:_SAMPLED_ROWS].astype(np.float64))

    def __add__(self, other: "Repeats") -> "Repeats":
        return Repeats.of(np.concatenate([self.hashes, other.hashes]), np.concatenate([self.counts, other.counts]))


@dataclass(frozen=True)
class DayCounts:
    """Weights play no part. The last axis is for rows without and with a click."""

    values: NDArray[np.int64]  # (columns, buckets + 1, 2)
    rows: NDArray[np.int64]  # (2,)
    sessions: int
    repeats: Repeats

    __add__ = field_by_field


def count_days(hashed: HashedBlock, days: NDArray[np.int32], columns: int) -> dict[int, DayCounts]:
    """`days` numbers each row's day. A session's common values count for the day of its first row."""
    features, clicked = hashed.block.features, hashed.block.clicked
    present, slots = np.unique(days, return_inverse=True)
    cells = hashed.columns * (BUCKETS + 1) + np.where(hashed.missing, BUCKETS, hashed.ids % BUCKETS)
    by_row = np.column_stack([~clicked, clicked]) * hashed.block.counts[:, None]
    firsts = features.offsets[:-1]
    values = np.zeros((len(present), columns * (BUCKETS + 1), 2), np.int64)
    _add_uses(features.own.starts, features.own.indices, cells, slots, by_row, values)
    by_session = np.add.reduceat(by_row, firsts)
    _add_uses(features.common.starts, features.common.indices, cells, slots[firsts], by_session, values)
    rows = np.bincount(2 * slots + clicked, hashed.block.counts, 2 * len(present)).astype(np.int64).reshape(-1, 2)
    sessions = np.bincount(slots[firsts], minlength=len(present))
    common, own = (_summed_ids(side.starts, side.indices, hashed.ids) for side in (features.common, features.own))
    hashes = np.repeat(common, np.diff(features.offsets)) + own + clicked
    return {
        day: DayCounts(
            values[slot].reshape(columns, BUCKETS + 1, 2),
            rows[slot],
            int(sessions[slot]),
            Repeats.of(hashes[slots == slot]),
        )
        for slot, day in enumerate(present.tolist())
    }


@compiled
def _add_uses(starts: NDArray, indices: NDArray, cells: NDArray, days: NDArray, rows: NDArray, values: NDArray) -> None:
    for row in range(len(days)):
        for entry in range(starts[row], starts[row + 1]):
            values[days[row], cells[indices[entry]], 0] += rows[row, 0]
            values[days[row], cells[indices[entry]], 1] += rows[row, 1]


@compiled
def _summed_ids(starts: NDArray, indices: NDArray, ids: NDArray) -> NDArray:
    """A hash of each row."""
    sums = np.zeros(len(starts) - 1, np.uint64)
    for row in range(len(sums)):
        for entry in range(starts[row], starts[row + 1]):
            sums[row] += np.uint64(ids[indices[entry]])
    return sums.view(np.int64)
