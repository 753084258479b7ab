"""Stored models on labelled rows."""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.engines.interface import Batches
from lsplm_spark.errors import InputError
from lsplm_spark.features.batch_size import batch_pieces
from lsplm_spark.features.values.casts import spelt_out
from lsplm_spark.features.values.row_hashes import hash_ids, mixed, uniform
from lsplm_spark.features.working_columns import IMPRESSIONS, LABEL, SESSION, USER, WEIGHT, impressions_in
from lsplm_spark.metrics.folds import FOLDS, in_folds
from lsplm_spark.metrics.segments import RECORD, SegmentSums
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.pipeline.evaluate.grouped_sums import add_up
from lsplm_spark.pipeline.prepare.encoding import hash_batch
from lsplm_spark.pipeline.read.columns import with_fields
from lsplm_spark.pipeline.read.impressions import Impressions
from lsplm_spark.pipeline.read.reader import RowReader, with_columns

MAX_SEGMENTS = 1000
_SEGMENT = "__lsplm_segment"


def measure(
    rows: Impressions, model: Artifact, rival: Artifact | None, by: str | None
) -> tuple[SegmentSums, dict[int, str | None]]:
    """Also returns the segments' values, by their hashes."""
    models = {"score": model} | ({"rival": rival} if rival else {})
    table = with_fields(rows.table, [by, *(column.name for each in models.values() for column in each.encoder.inputs)])
    rows = replace(rows, table=table, roles=rows.roles | ({_SEGMENT: by} if by else {}))
    segments = _segments(rows, by) if by else {}
    inputs = [name for each in models.values() for name in each.encoder.input_names(table.schema.names).values()]
    records = rows.for_reader(inputs).results(partial(_score_partition, models, rows.reader))
    summarise = partial(SegmentSums.of, list(models), bool(by))
    reducers = table.engine.shuffle_tasks(rows.survey.rows)
    return add_up(records, reducers, lambda own: ((None, each) for each in own), summarise), segments


def _segments(rows: Impressions, by: str) -> dict[int, str | None]:
    values = list(set(rows.for_reader([]).collect(partial(_distinct_segments, rows.reader))))
    if len(values) > MAX_SEGMENTS:
        raise InputError(f'"{by}" has more than {MAX_SEGMENTS:,} values. Choose a coarser column for --by.')
    return dict(zip(_segment_hashes(pa.array(values, pa.string())).tolist(), values, strict=True))


def _distinct_segments(reader: RowReader, batches: Batches) -> set[str | None]:
    found = set[str | None]()
    for batch in reader.read(batches):
        if len(found) <= MAX_SEGMENTS:
            found.update(spelt_out(batch[_SEGMENT]).unique().to_pylist())
    return found


def _segment_hashes(values: pa.Array) -> np.ndarray:
    return hash_ids(values).fill_null(0).to_numpy()


def _score_partition(models: dict[str, Artifact], reader: RowReader, place: int, batches: Batches) -> Iterator[NDArray]:
    first = 0
    for batch in reader.read(batches):
        batch = with_columns(batch, {name: hash_ids(batch[name]) for name in (SESSION, USER)})
        rows = np.zeros(len(batch), RECORD)
        for score, model in models.items():
            pieces = batch_pieces(model.encoder, batch, model.encoder.input_names(batch.schema.names))
            hashed = (hash_batch(model.encoder, piece)[0] for piece in pieces)
            rows[score] = np.concatenate([model.predict(each.block.features, each.ids).probability for each in hashed])
        rows["clicked"], rows["weight"] = np.array(batch[LABEL]), np.array(batch[WEIGHT])
        rows["session"] = np.array(batch[SESSION].fill_null(0))
        rows["has_session"] = np.array(batch[SESSION].is_valid())
        rows["impressions"] = impressions_in(batch)
        if _SEGMENT in batch.schema.names:
            rows["segment"] = _segment_hashes(batch[_SEGMENT])
        users = rows[np.array(batch[USER].is_valid())]
        users["group"], users["by_user"] = np.array(batch[USER].drop_null()), True
        by_place = mixed(np.full(len(batch), place), first + np.arange(len(batch)))
        first += len(batch)
        yield np.concatenate([_with_folds(rows, by_place, IMPRESSIONS in batch.schema.names), users])


def _with_folds(rows: np.ndarray, by_place: np.ndarray, are_aggregated: bool) -> np.ndarray:
    """A session stays in one fold. The impressions of an aggregated row without one are dealt out."""
    loose = rows[~rows["has_session"]]
    draws = uniform(by_place[~rows["has_session"]])
    places, folds, shares = in_folds(draws, loose["impressions"] if are_aggregated else None)
    pieces = loose[places]
    pieces["group"], pieces["impressions"] = folds, np.rint(pieces["impressions"] * shares)
    pieces["weight"] *= shares
    grouped = rows[rows["has_session"]]
    grouped["group"] = grouped["session"] % FOLDS
    return np.concatenate([grouped, pieces])
