"""Runs of rows that can be read by themselves, and how they make partitions."""

from collections.abc import Callable, Iterable, Iterator, Sequence
from dataclasses import dataclass
from functools import partial

import pyarrow as pa

FRAGMENT_ROWS = 50_000
_MOST_PARTITIONS = 64  # each sends the driver its summaries

Columns = list[pa.Array]  # of one batch
Reader = Callable[[Sequence[int]], Iterable[Columns]]  # of the columns at some places; for none, one of nulls


@dataclass(frozen=True)
class Fragment:
    read: Reader
    rows: int  # an estimate, where they are computed
    files: Sequence[str] = ()

    @classmethod
    def of(cls, batches: Callable[[], Iterable[pa.RecordBatch]], rows: int, files: Sequence[str] = ()) -> "Fragment":
        return cls(partial(_columns_of, batches), rows, files)


def in_partitions(fragments: Sequence[Fragment]) -> list[Fragment]:
    """Neighbours are joined by their rows alone, so no result depends on the number of cores."""
    least = max(FRAGMENT_ROWS, sum(fragment.rows for fragment in fragments) // _MOST_PARTITIONS)
    groups: list[list[Fragment]] = []
    filled = least
    for fragment in fragments:
        if filled >= least:
            groups.append([])
            filled = 0
        groups[-1].append(fragment)
        filled += fragment.rows
    return [joined(group) for group in groups]


def joined(fragments: Sequence[Fragment]) -> Fragment:
    def read(places: Sequence[int]) -> Iterator[Columns]:
        for fragment in fragments:
            yield from fragment.read(places)

    files = [file for fragment in fragments for file in fragment.files]
    return Fragment(read, sum(fragment.rows for fragment in fragments), files)


def _columns_of(batches: Callable[[], Iterable[pa.RecordBatch]], places: Sequence[int]) -> Iterator[Columns]:
    return ([batch.column(place) for place in places] or [pa.nulls(len(batch))] for batch in batches())
