"""Joining small batches of rows, since each batch has a fixed cost of about a thousand rows."""

from collections.abc import Iterable

import pyarrow as pa

from lsplm_spark.engines.interface import BATCH_ROWS, Batches

_MOST_BYTES = 2**25


def joined_batches(batches: Iterable[pa.RecordBatch], most_rows: int = BATCH_ROWS) -> Batches:
    """Join neighbours while they stay within these rows, and within a bounded size. No batch is cut."""
    pending = list[pa.RecordBatch]()
    rows = size = 0
    for batch in batches:
        own_size = batch.get_total_buffer_size()
        if pending and (rows + len(batch) > most_rows or size + own_size > _MOST_BYTES):
            yield _concatenated(pending)
            pending = []
            rows = size = 0
        pending.append(batch)
        rows += len(batch)
        size += own_size
    if pending:
        yield _concatenated(pending)


def _concatenated(batches: list[pa.RecordBatch]) -> pa.RecordBatch:
    if len(batches) == 1:
        return batches[0]
    columns = zip(*(batch.columns for batch in batches), strict=True)
    return pa.RecordBatch.from_arrays(list(map(pa.concat_arrays, columns)), schema=batches[0].schema)
