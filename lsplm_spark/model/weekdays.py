"""The effects of weekdays that a store has learnt over several weeks, as ordinary weights."""

from dataclasses import replace

import numpy as np
import pyarrow as pa

from lsplm_spark.features.values.hashing import hash_texts
from lsplm_spark.features.values.times import WEEKDAYS
from lsplm_spark.model.artifact import Artifact


def with_weekdays(model: Artifact, shifts: list[float], column: str | None, weekday: int) -> Artifact:
    """Add each weekday's shift, from Monday on, to the experts' logits.

    A `column` of times tells each row's weekday. Without one, all rows are taken to be of the given `weekday`.
    """
    effects = dict(zip(WEEKDAYS, shifts, strict=True)) if column else {WEEKDAYS[weekday]: shifts[weekday]}
    model = replace(model, training=replace(model.training, weekdays=effects, weekday_column=column))
    return _shifted(_with_rows_for_weekdays(model, column) if column else model, 1)


def without_weekdays(model: Artifact) -> Artifact:
    if not model.training.weekdays:
        return model
    return replace(_shifted(model, -1), training=replace(model.training, weekdays={}, weekday_column=None))


def _shifted(model: Artifact, sign: int) -> Artifact:
    column, weights = model.training.weekday_column, model.weights.copy()
    rows = model.index.rows_of(_ids(model, column)) if column else [0]
    weights[rows, model.layout.experts] += sign * np.array(list(model.training.weekdays.values()), np.float32)[:, None]
    return replace(model, weights=weights)


def _with_rows_for_weekdays(model: Artifact, column: str) -> Artifact:
    place = list(model.encoder.by_name).index(column)
    names = pa.array([model.encoder.feature_name(place, name) for name in WEEKDAYS])
    return model.with_features(place, _ids(model, column), names)


def _ids(model: Artifact, column: str) -> np.ndarray:
    seed = model.encoder.seeds[list(model.encoder.by_name).index(column)]
    return hash_texts(pa.array(WEEKDAYS), np.full(len(WEEKDAYS), seed))
