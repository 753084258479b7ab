"""Cutting a batch into pieces of a bounded number of features, since one row of a cross can hold 100,000."""

from collections.abc import Iterator, Mapping
from itertools import pairwise
from math import prod
from typing import Any

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.terms import Terms

MAX_ENTRIES = 2_000_000  # encoding takes some 100 bytes for each


def in_pieces(encoder: Encoder, arrays: Mapping[str, pa.Array], candidates: int | None = None) -> Iterator[slice]:
    """With `candidates`, the common columns hold one value for that many rows."""
    rows = candidates or len(next(iter(arrays.values())))
    sizes = dict[str, Any]()
    if rows == 1:
        return iter([slice(0, 1)])
    for column in encoder.columns:
        if column.kind is Kind.CROSS:
            sizes[column.name] = prod(sizes[source] for source in column.sources)
        else:
            sizes[column.name] = 1 if column.sources else _lengths(column, arrays[column.name])
    entries = sum(sizes[column.name] for column in encoder.columns if not (candidates and column.common))
    cuts = np.flatnonzero(np.diff(np.cumsum(np.broadcast_to(entries, rows)) // MAX_ENTRIES)) + 1
    return (slice(first, stop) for first, stop in pairwise([0, *cuts.tolist(), rows]))


def _lengths(column: Column, values: pa.Array) -> Any:
    """At least each row's number of features. A column of the wrong type is left for the encoder to refuse."""
    if isinstance(values, Terms):
        return np.maximum(values.counts, 1.0)
    if pa.types.is_struct(values.type) and column.kind is Kind.VECTOR:
        values = values.field(values.type.num_fields - 1)
    if hasattr(values, "offsets"):
        offsets = values.offsets.to_numpy()
        return np.maximum(offsets[1:] - offsets[:-1], 1.0)
    if column.separator and values.type in (pa.string(), pa.large_string()):
        return pc.count_substring(values, column.separator).fill_null(0).to_numpy() + 1.0
    return getattr(values.type, "list_size", 1 + (column.kind is Kind.TIME))


def batch_pieces(encoder: Encoder, batch: pa.RecordBatch, names: Mapping[str, str]) -> Iterator[pa.RecordBatch]:
    """`names` gives each input's name in the batch."""
    if len(batch):
        yield from (batch[piece] for piece in in_pieces(encoder, {name: batch[at] for name, at in names.items()}))
