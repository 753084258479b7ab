"""Scoring a DataFrame on the executors, in Arrow batches."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.spark.evaluate.monitor import Monitor
from lsplm_spark.spark.names import by_place


def with_scores(
    frame: DataFrame,
    model: Artifact,
    session: str | None,
    score: str,
    region: str | None = None,
    keep: list[str] | None = None,
    monitor: Monitor | None = None,
) -> DataFrame:
    """The frame's columns, or those in `keep`, then the click probability and the region with the largest share.

    The `session` column only saves work, so it may be absent.
    """
    inputs = model.encoder.input_names(frame.columns)
    kept = frame.columns if keep is None else list(match_names(keep, frame.columns).values())
    refuse_clashes(kept, [score, region])
    grouped = [name for name in frame.columns if name.lower() == (session or "").lower()][:1]
    # By place, not by name: a frame may hold one name twice, and Arrow's conversion minds dots.
    places = [place for place, name in enumerate(frame.columns) if name in {*kept, *inputs.values(), *grouped}]
    alias = {frame.columns[place]: f"c{place}" for place in places}
    returned = [f"c{place}" for place in places] if keep is None else [alias[name] for name in kept]
    narrow = by_place(frame).select([f"c{place}" for place in places])
    fields = [narrow.schema[name] for name in returned] + [T.StructField("score", T.DoubleType())]
    fields += [T.StructField("region", T.IntegerType())] if region else []
    sources = {name: alias[found] for name, found in inputs.items()}
    scorer = partial(
        _score_batches, model, sources, alias[grouped[0]] if grouped else None, returned, bool(region), monitor
    )
    return narrow.mapInArrow(scorer, T.StructType(fields)).toDF(*kept, score, *([region] if region else []))


def refuse_clashes(present: list[str], added: list[str | None]) -> None:
    taken = {name.lower() for name in present}
    for name in filter(None, added):
        if name.lower() in taken:
            raise InputError(f'The input already has a column "{name}". Rename it, or leave it out (with --keep).')
        taken.add(name.lower())


def _score_batches(
    model: Artifact,
    sources: dict[str, str],
    session: str | None,
    returned: list[str],
    with_region: bool,
    monitor: Monitor | None,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for batch in (piece for whole in batches for piece in batch_pieces(model.encoder, whole, sources)):
        arrays = {name: batch[source] for name, source in sources.items()}
        encoded = model.encoder.encode_rows(arrays, batch[session] if session else pa.nulls(len(batch)))
        prediction = model.predict(encoded.block, encoded.ids)
        if monitor:
            monitor.add(encoded, prediction.probability, len(model.encoder.columns))
        columns = {name: batch[name] for name in returned} | {"score": prediction.probability}
        if with_region:
            columns["region"] = prediction.shares.argmax(axis=1).astype(np.int32)
        yield pa.RecordBatch.from_pydict(columns)
