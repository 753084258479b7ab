"""Each user's best items. The items are encoded once and shared with all tasks, so there is no cross join."""

import logging
from collections.abc import Collection
from dataclasses import dataclass, replace
from functools import partial

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.core.layout import Role
from lsplm_spark.engines.interface import AnyTable, Batches, Shared, Table
from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.terms import terms_of
from lsplm_spark.features.values.fields import field_paths, spelt
from lsplm_spark.features.values.records import as_array
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.pipeline.read.columns import select, with_fields
from lsplm_spark.pipeline.score.scoring import refuse_clashes
from lsplm_spark.serving.encoded_items import Places, Shelf
from lsplm_spark.serving.keys import checked_ids, ids_of_keys, key_column

log = logging.getLogger(__name__)

MAX_ITEMS = 2_000_000  # every task holds them all
_ROWS_AT_ONCE = 20_000


@dataclass(frozen=True)
class _Question:
    shelf: Shared
    inputs: list[str]  # the first columns of a batch. Those to keep follow, and the one to exclude is last.
    kept: int
    top: int
    exclude: Column | None  # whose ids have the form of the keys


def recommend(
    users: AnyTable,
    items: Table,
    model: Artifact,
    key: str,
    top: int,
    exclude: str | None = None,
    keep: list[str] | None = None,
) -> AnyTable:
    """The users' columns, or those in `keep`, then the key, `rank` from 1, and `score`."""
    if top < 1:
        raise InputError(f"The number of items for each user is {top}. Ask for 1 or more.")
    kept = users.schema.names if keep is None else list(match_names(keep, users.schema.names, "the users").values())
    model = _for_columns(model, users.schema.names + items.schema.names)
    items = with_fields(items, [key])
    key = match_names([key], items.schema.names, "the items")[key]
    refuse_clashes(kept, [key, "rank", "score"])
    shelf = _shelve(items, model, key)
    inputs = shelf.sides.of_user
    users = with_fields(users, [*shelf.sides.of_user, exclude])
    match_names(inputs, users.schema.names, "the users and from the items")
    chosen = [*inputs, *kept, *([exclude] if exclude else [])]
    narrow = select(users, {f"c{place}": name for place, name in enumerate(chosen)}).spread()
    separator = getattr(model.encoder.by_name.get(spelt(exclude or "", model.encoder.by_name) or ""), "separator", None)
    listed = (
        replace(key_column(key, shelf.keys), name=exclude, kind=Kind.LIST, separator=separator) if exclude else None
    )
    question = _Question(users.engine.share(shelf), inputs, len(kept), top, listed)
    added = pa.schema({"key": shelf.keys.type, "rank": pa.int32(), "score": pa.float64()})
    best = narrow.map_rows(partial(_recommend, question), range(len(inputs), len(inputs) + len(kept)), added)
    return best.pick(range(len(best.schema)), [*kept, key, "rank", "score"])


def encoders_by_table(users: Table, items: Table, model: Artifact) -> tuple[Encoder, Encoder]:
    """Of the input columns that the users give, and of those that the items give."""
    model = _for_columns(model, users.schema.names + items.schema.names)
    shelf = Shelf.empty(model, items.schema.names, pa.null())

    def encoder_of(names: Collection[str]) -> Encoder:
        return Encoder(tuple(column for column in model.encoder.inputs if column.name in names))

    return encoder_of(shelf.sides.of_user), encoder_of(shelf.inputs)


def _for_columns(model: Artifact, present: list[str]) -> Artifact:
    """The position's factor does not change the order, so it is left out where no table has a position."""
    positions = [column.name for column in model.encoder.inputs if column.role is Role.POSITION]
    if not positions or any(spelt(name, present) for name in positions) or field_paths(positions, present):
        return model
    log.info("Neither table has a position, so the scores are of relevance alone.")
    return model.without_position()


def _shelve(items: Table, model: Artifact, key: str) -> Shelf:
    inputs = sorted(Shelf.empty(model, items.schema.names, pa.null()).inputs)
    items = with_fields(items, inputs)
    narrow = select(items, {f"c{place}": name for place, name in enumerate([key, *inputs])})
    if not (batches := narrow.limit(MAX_ITEMS + 1).collect(list)):
        raise InputError("The items have no rows. Load them first.")
    table = pa.Table.from_batches(batches)
    if len(table) > MAX_ITEMS:
        raise InputError(f"There are more than {MAX_ITEMS:,} items, which is the limit. Choose candidates first.")
    keys = as_array(table.column(0))
    checked_ids(key_column(key, keys), keys)
    return Shelf.empty(model, inputs, keys.type).extended(keys, table.remove_column(0).rename_columns(inputs), [])


def _recommend(question: _Question, _: int, batches: Batches) -> Batches:
    shelf = question.shelf.value
    inputs = len(question.inputs)
    for batch in batches:
        users = pa.Table.from_batches([batch.select(range(inputs))]).rename_columns(question.inputs)
        kept = batch.select(range(inputs, inputs + question.kept))
        for best in shelf.best(users, question.top, _excluded(shelf, question.exclude, batch)):
            for first in range(0, len(best.users), _ROWS_AT_ONCE):
                rows = slice(first, first + _ROWS_AT_ONCE)
                found = [shelf.keys.take(best.items[rows]), best.ranks[rows].astype(np.int32), best.scores[rows]]
                columns = [*(column.take(best.users[rows]) for column in kept.columns), *found]
                yield pa.RecordBatch.from_arrays(columns, [*kept.schema.names, "key", "rank", "score"])


def _excluded(shelf: Shelf, column: Column | None, batch: pa.RecordBatch) -> tuple[Places, Places]:
    if column is None:
        return np.empty(0, np.int64), np.empty(0, np.int64)
    terms = terms_of(column, batch.columns[-1])
    places = pc.index_in(terms.text, ids_of_keys(column, shelf.keys)).fill_null(-1).to_numpy().astype(np.int64)
    return np.repeat(np.arange(len(batch)), terms.counts)[places >= 0], places[places >= 0]
