"""Metrics in one job: each task sums up its batches, and sends each group's rows, such as a user's, to one task."""

from collections.abc import Callable, Iterable, Iterator
from typing import Any

import numpy as np
from numpy.typing import NDArray
from pyspark import RDD

from lsplm_spark.features.merging import total


def add_up(
    batches: RDD,
    score: Callable[[Iterable[Any]], Iterable[tuple[Any, NDArray]]],
    summarise: Callable[[NDArray], Any],
) -> Any:
    """`score` gives each batch's summary and records. `summarise` gets all records of some values of their `group`."""
    reducers = batches.context.defaultParallelism

    def scatter(place: int, partition: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        records = []

        def summaries() -> Iterator[Any]:
            for summary, rows in score(partition):
                records.append(rows)
                yield summary

        yield place % reducers, (place, total(summaries()))
        if records:
            rows = np.concatenate(records)
            targets = rows["group"] % reducers
            yield from ((target, (place, rows[targets == target])) for target in np.unique(targets).tolist())

    def gather(received: Iterable[tuple[int, Any]]) -> list[Any]:
        parts = [part for _, (_, part) in sorted(received, key=lambda entry: entry[1][0])]
        summaries = [part for part in parts if not isinstance(part, np.ndarray)]
        rows = [part for part in parts if isinstance(part, np.ndarray)]
        return [total(summaries + ([summarise(np.concatenate(rows))] if rows else []))]

    shuffled = batches.mapPartitionsWithIndex(scatter).partitionBy(reducers, int)
    return total(shuffled.mapPartitions(gather).collect())
