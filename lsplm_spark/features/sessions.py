"""Finding the runs of rows that can share their common features."""

from itertools import pairwise

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray


def session_offsets(session: pa.Array, common: pa.RecordBatch) -> NDArray[np.int32]:
    """Each group's first row, and the row count last.

    A group is a run of rows with one session id and equal common columns. Any other row is a group of its own,
    so grouping never changes a result.
    """
    starts = np.ones(len(session) + 1, bool)
    if session.null_count < len(session):
        starts[1:-1] = pc.not_equal(session[1:], session[:-1]).fill_null(True).to_numpy(zero_copy_only=False)
    if common.num_columns:
        for first, stop in pairwise(np.flatnonzero(starts).tolist()):
            rest = stop - first - 1
            if rest and not common.slice(first, rest).equals(common.slice(first + 1, rest)):
                starts[first:stop] = True
    return np.flatnonzero(starts).astype(np.int32)
