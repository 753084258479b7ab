"""Summing up lists that have been computed and kept."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.engines.interface import Batches
from lsplm_spark.features.column import Column
from lsplm_spark.features.summaries.merging import total
from lsplm_spark.metrics.lists import Hits, ItemCounts, ListFigures, ListSums
from lsplm_spark.pipeline.read.columns import select
from lsplm_spark.pipeline.score.recommending import BEST, CANDIDATES, TRUTH, UNKNOWN, Lists
from lsplm_spark.serving.keys import ids_of_keys


def sum_up(lists: Lists, top: int) -> ListSums:
    """Lists that hold over half of all items must overlap, so their sameness goes by the first places alone."""
    narrow = select(lists.table, [CANDIDATES, UNKNOWN, TRUTH, BEST])
    return total(narrow.collect(partial(_sum_up, lists.key, top, lists.items // 2))) or ListSums()


def figures_of(lists: Lists, sums: ListSums, top: int) -> tuple[ListFigures, ListFigures]:
    """Of the lists, and of one list for all: the items that most users click later."""
    are_numbers = not pa.types.is_string(lists.table.schema.field(BEST).type.value_type.field("key").type)
    popular = sums.clicked.commonest(top, are_numbers)["id"].to_pylist()
    hits = total(select(lists.table, [TRUTH]).collect(partial(_hits_of_one_list, popular, top))) or Hits()
    return ListFigures.of(sums.hits, len(sums.listed), lists.items), ListFigures.of(hits, len(popular), lists.items)


def _sum_up(key: Column, top: int, leading: int, batches: Batches) -> Iterator[ListSums | None]:
    def of_batch(batch: pa.RecordBatch) -> ListSums:
        keys, ranks, _ = batch[BEST].flatten().flatten()
        ids, lengths, truth = ids_of_keys(key, keys), batch[BEST].value_lengths().to_numpy(), batch[TRUTH]
        lists = pa.ListArray.from_arrays(np.insert(np.cumsum(lengths), 0, 0).astype(np.int32), ids)
        return ListSums(
            users=len(batch),
            served=int(np.count_nonzero(lengths)),
            candidates=pc.sum(batch[CANDIDATES]).as_py(),
            unknown=pc.sum(batch[UNKNOWN]).as_py(),
            listed=ItemCounts.of(ids),
            leading=ItemCounts.of(ids.filter(pc.less_equal(ranks, leading))),
            clicked=ItemCounts.of(truth.flatten()),
            hits=Hits() if truth.null_count else Hits.of(lists, truth, top),
        )

    yield total(map(of_batch, batches))


def _hits_of_one_list(ids: list[str], top: int, batches: Batches) -> Iterator[Hits | None]:
    one = pa.scalar(ids, pa.list_(pa.string()))
    yield total(Hits.of(pa.repeat(one, len(batch)), batch[TRUTH], top) for batch in batches)
