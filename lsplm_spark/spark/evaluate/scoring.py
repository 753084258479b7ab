"""Scoring a DataFrame on the executors, in Arrow batches."""

from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.explanation import explain
from lsplm_spark.spark.evaluate.monitor import Monitor
from lsplm_spark.spark.names import by_place, with_fields

_TELLING = 5  # features in an explanation
_EXPLANATION = pa.list_(pa.struct({"feature": pa.string(), "effect": pa.float64()}))


@dataclass(frozen=True)
class Outputs:
    """The names of the columns to add."""

    score: str
    region: str | None = None  # the one with the largest share
    explanation: str | None = None

    @property
    def fields(self) -> list[T.StructField]:
        explained = T.ArrayType(T.StructType().add("feature", "string").add("effect", "double"))
        kinds = (self.score, T.DoubleType()), (self.region, T.IntegerType()), (self.explanation, explained)
        return [T.StructField(name, kind) for name, kind in kinds if name]


def with_scores(
    frame: DataFrame,
    model: Artifact,
    session: str | None,
    outputs: Outputs,
    keep: list[str] | None = None,
    monitor: Monitor | None = None,
) -> DataFrame:
    """The frame's columns, or those in `keep`, and then the outputs.

    The `session` column only saves work, so it may be absent.
    """
    given, added = frame.columns, [field.name for field in outputs.fields]
    frame = with_fields(frame, [*(column.name for column in model.encoder.inputs), *(keep or [])])
    inputs = model.encoder.input_names(frame.columns)
    kept = given if keep is None else list(match_names(keep, frame.columns).values())
    refuse_clashes(kept, added)
    grouped = [name for name in frame.columns if name.lower() == (session or "").lower()][:1]
    # By place, not by name: a frame may hold one name twice, and Arrow's conversion minds dots.
    places = [place for place, name in enumerate(frame.columns) if name in {*kept, *inputs.values(), *grouped}]
    alias = {frame.columns[place]: f"c{place}" for place in places}
    returned = [f"c{place}" for place in range(len(given))] if keep is None else [alias[name] for name in kept]
    narrow = by_place(frame).select([f"c{place}" for place in places])
    fields = [narrow.schema[name] for name in returned]
    fields += [T.StructField(f"o{place}", field.dataType) for place, field in enumerate(outputs.fields)]
    sources = {name: alias[found] for name, found in inputs.items()}
    scorer = partial(_score_batches, model, sources, alias[grouped[0]] if grouped else None, returned, outputs, monitor)
    return narrow.mapInArrow(scorer, T.StructType(fields)).toDF(*kept, *added)


def refuse_clashes(present: list[str], added: list[str]) -> None:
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
    outputs: Outputs,
    monitor: Monitor | None,
    batches: Iterator[pa.RecordBatch],
) -> Iterator[pa.RecordBatch]:
    for batch in (piece for whole in batches for piece in batch_pieces(model.encoder, whole, sources)):
        arrays = {name: batch[source] for name, source in sources.items()}
        encoded = model.encoder.encode_rows(arrays, batch[session] if session else pa.nulls(len(batch)))
        prediction = model.predict(encoded.block, encoded.ids)
        if monitor:
            monitor.add(model.encoder, arrays, encoded, prediction.probability)
        added: list[Any] = [prediction.probability]
        if outputs.region:
            added.append(prediction.shares.argmax(axis=1).astype(np.int32))
        if outputs.explanation:
            explained = explain(model, encoded.block, encoded.ids, range(len(batch)), _TELLING)
            added.append(pa.array([each.features for each in explained], _EXPLANATION))
        columns = {name: batch[name] for name in returned} | {f"o{place}": each for place, each in enumerate(added)}
        yield pa.RecordBatch.from_pydict(columns)
