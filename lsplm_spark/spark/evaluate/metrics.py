"""Metrics in one job: each task sums up its batches, and sends each user's rows to one task for GAUC."""

import pickle
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.core.blocks import LabelledBlock
from lsplm_spark.features.merging import total
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.assessment import Ranking
from lsplm_spark.model.scorecard import BY_USER, Scorecard, grouped_auc
from lsplm_spark.model.training import Metrics
from lsplm_spark.spark.names import LABEL, SESSION, USER, WEIGHT, by_place, hash_of, named
from lsplm_spark.spark.prepare.parcels import hash_batch

Scored = tuple[Scorecard, NDArray]  # with the batch's `BY_USER` records


def measure(frame: DataFrame, model: Artifact) -> Metrics:
    """Of a frame with the model's inputs, LABEL, WEIGHT, SESSION and USER."""
    inputs = map(named, model.encoder.input_names(frame.columns).values())
    narrow = frame.select(*inputs, LABEL, WEIGHT, *(hash_of(F.col(name)).alias(name) for name in (SESSION, USER)))
    scored = by_place(narrow).mapInArrow(partial(_score_batches, model, narrow.columns), "scored binary")
    card = add_up(scored.rdd, lambda rows: (pickle.loads(row[0]) for row in rows))
    return card.rankings["all"].metrics(card.gauc)


def add_up(batches: RDD, score: Callable[[Iterable[Any]], Iterable[Scored]]) -> Scorecard:
    """`score` turns a partition into what each of its batches shows."""
    reducers = batches.context.defaultParallelism

    def scatter(place: int, partition: Iterable[Any]) -> Iterator[tuple[int, Any]]:
        records = [np.empty(0, BY_USER)]

        def cards() -> Iterator[Scorecard]:
            for card, rows in score(partition):
                records.append(rows)
                yield card

        yield place % reducers, (place, total(cards()) or Scorecard())
        rows = np.concatenate(records)
        targets = rows["user"] % reducers
        yield from ((target, (place, rows[targets == target])) for target in np.unique(targets).tolist())

    def gather(received: Iterable[tuple[int, Any]]) -> list[Scorecard]:
        parts = [part for _, (_, part) in sorted(received, key=lambda entry: entry[1][0])]
        cards = [part for part in parts if isinstance(part, Scorecard)]
        rows = [part for part in parts if isinstance(part, np.ndarray)]
        users = [Scorecard(sums={"gauc": grouped_auc(np.concatenate(rows))})] if rows else []
        return [total(cards + users) or Scorecard()]

    shuffled = batches.mapPartitionsWithIndex(scatter).partitionBy(reducers, int)
    return total(shuffled.mapPartitions(gather).collect()) or Scorecard()


def by_user(users: pa.Array, scores: NDArray[np.float64], block: LabelledBlock) -> NDArray:
    """Rows with no user are left out."""
    records = np.empty(len(scores), BY_USER)
    records["user"], records["score"] = users.fill_null(0).to_numpy(), scores
    records["clicked"], records["weight"] = block.clicked, block.importance
    return records[np.array(users.is_valid())]


def _score_batches(model: Artifact, names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    inputs = model.encoder.input_names(names)
    for batch in (
        piece for whole in batches for piece in batch_pieces(model.encoder, whole.rename_columns(names), inputs)
    ):
        hashed = hash_batch(model.encoder, batch)[0]
        block, scores = hashed.block, model.predict(hashed.block.features, hashed.ids).probability
        card = Scorecard({"all": Ranking.of(scores, block.clicked, block.importance)})
        yield pa.RecordBatch.from_pydict({"scored": [pickle.dumps((card, by_user(batch[USER], scores, block)))]})
