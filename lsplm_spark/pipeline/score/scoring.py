"""A table's rows with their scores."""

from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa

from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.interface import AnyTable, Batches
from lsplm_spark.errors import InputError
from lsplm_spark.features.batch_size import batch_pieces
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.summaries.merging import merged
from lsplm_spark.features.values.fields import spelt
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.explanation import explain
from lsplm_spark.pipeline.read.columns import with_fields
from lsplm_spark.pipeline.read.days import DayFilter, pruning_for
from lsplm_spark.pipeline.score.monitor import Monitor

_TELLING = 5  # features in an explanation
_EXPLANATION = pa.list_(pa.struct({"feature": pa.string(), "effect": pa.float64()}))


@dataclass(frozen=True)
class Outputs:
    """The names of the columns to add."""

    score: str
    region: str | None = None  # the one with the largest share
    explanation: str | None = None

    @property
    def fields(self) -> list[pa.Field]:
        kinds = (self.score, pa.float64()), (self.region, pa.int32()), (self.explanation, _EXPLANATION)
        return [pa.field(name, kind) for name, kind in kinds if name]


@dataclass(frozen=True)
class _Plan:
    """Its names are those of the batches' columns."""

    model: Artifact
    inputs: dict[str, str]
    session: str | None
    date: str | None
    day: DayFilter | None
    returned: list[str]
    outputs: Outputs
    monitor: Monitor | None


def with_scores(
    table: AnyTable,
    model: Artifact,
    session: str | None,
    outputs: Outputs,
    keep: list[str] | None = None,
    monitor: Monitor | None = None,
    day: DayRange | None = None,
) -> AnyTable:
    """The table's columns, or those in `keep`, and then the outputs. With a `day`, of its rows alone.

    The `session` column only saves work, so it may be absent.
    """
    given = table.schema.names
    added = [field.name for field in outputs.fields]
    table = table.pruned(pruning_for(day)) if day else table
    table = with_fields(table, [*(column.name for column in model.encoder.inputs), *(keep or [])])
    names = table.schema.names
    inputs = model.encoder.input_names(names)
    kept = given if keep is None else list(match_names(keep, names).values())
    refuse_clashes(kept, added)
    session, date = (name and spelt(name, names) for name in (session, day.column if day else None))
    # By place, not by name, since a table may hold one name twice.
    places = [place for place, name in enumerate(names) if name in {*kept, *inputs.values(), session, date}]
    alias = {names[place]: f"c{place}" for place in places}
    returned = [f"c{place}" for place in range(len(given))] if keep is None else [alias[name] for name in kept]
    narrow = table.pick(places, [f"c{place}" for place in places])
    plan = _Plan(
        model=model,
        inputs={name: alias[found] for name, found in inputs.items()},
        session=alias.get(session or ""),
        date=alias.get(date or ""),
        day=DayFilter.of(day, table) if day else None,
        returned=returned,
        outputs=outputs,
        monitor=monitor,
    )
    passed_on = list(map(narrow.schema.names.index, returned))
    scored = narrow.map_rows(partial(_score_partition, plan), passed_on, pa.schema(outputs.fields))
    return scored.pick(range(len(kept) + len(added)), [*kept, *added])


def refuse_clashes(present: list[str], added: list[str]) -> None:
    taken = {name.lower() for name in present}
    for name in filter(None, added):
        if name.lower() in taken:
            raise InputError(f'The input already has a column "{name}". Rename it, or leave it out (with --keep).')
        taken.add(name.lower())


def _score_partition(plan: _Plan, place: int, batches: Batches) -> Batches:
    model, observed = plan.model, None
    if plan.day and plan.date:
        batches = plan.day.apply(plan.date, batches)
    for batch in (piece for whole in batches for piece in batch_pieces(model.encoder, whole, plan.inputs)):
        arrays = {name: batch[source] for name, source in plan.inputs.items()}
        encoded = model.encoder.encode_rows(arrays, batch[plan.session] if plan.session else pa.nulls(len(batch)))
        prediction = model.predict(encoded.block, encoded.ids)
        if plan.monitor:
            observed = merged(observed, plan.monitor.observe(model.encoder, arrays, encoded, prediction.probability))
        columns: list[Any] = [*(batch[name] for name in plan.returned), prediction.probability]
        if plan.outputs.region:
            columns.append(prediction.shares.argmax(axis=1).astype(np.int32))
        if plan.outputs.explanation:
            explained = explain(model, encoded.block, encoded.ids, range(len(batch)), _TELLING)
            columns.append(pa.array([each.features for each in explained], _EXPLANATION))
        yield pa.RecordBatch.from_arrays(columns, [str(at) for at in range(len(columns))])
    if plan.monitor:
        plan.monitor.reports.put(place, observed)
