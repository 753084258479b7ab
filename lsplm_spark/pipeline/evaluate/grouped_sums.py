"""Metrics in one job: each task sums up its batches, and sends each group's rows, such as a user's, to one task."""

from collections.abc import Callable, Iterable, Iterator
from contextlib import ExitStack
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.engines.interface import Partitions
from lsplm_spark.features.summaries.merging import total


def add_up(
    batches: Partitions,
    reducers: int,
    score: Callable[[Iterable[Any]], Iterable[tuple[Any, NDArray]]],
    summarise: Callable[[NDArray], Any],
) -> Any:
    """`score` gives each batch's summary and records. `summarise` gets all records of some values of their `group`."""

    def scatter(place: int, partition: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        records = []

        def summaries() -> Iterator[Any]:
            for summary, rows in score(partition):
                records.append(rows)
                yield summary

        yield place % reducers, total(summaries())
        if records:
            rows = np.concatenate(records)
            targets = rows["group"] % reducers
            yield from ((target, rows[targets == target]) for target in np.unique(targets).tolist())

    def gather(_: int, received: Iterable[Any]) -> list[Any]:
        parts = list(received)
        summaries = [part for part in parts if not isinstance(part, np.ndarray)]
        rows = [part for part in parts if isinstance(part, np.ndarray)]
        return [total(summaries + ([summarise(np.concatenate(rows))] if rows else []))]

    with ExitStack() as cleanup:
        return total(batches.map(scatter).shuffled(reducers, cleanup).map(gather).collect())
