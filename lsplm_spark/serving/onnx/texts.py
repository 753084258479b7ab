"""The text of each of a model's features, which a graph looks up in place of a hash.

A model stores readable names. Each is turned back into the texts that it could stand for, and the id tells which.
"""

from collections.abc import Iterator
from itertools import combinations, pairwise, product

import numpy as np
import pyarrow as pa

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import ABSENT, JOINT, Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.values.hashing import hash_texts
from lsplm_spark.model.artifact import Artifact


def rows_by_text(model: Artifact, place: int) -> dict[str, int]:
    """The rows of one column's weights. A missing value, alone or in a cross, is `ABSENT`."""
    encoder = model.encoder
    column = model.encoder.columns[place]
    rows = 1 + np.flatnonzero(model.columns[1:] == place)
    is_missing = model.ids[rows] == encoder.missing_ids[place]
    found = dict.fromkeys([ABSENT] * int(is_missing.any()), int(rows[is_missing].sum()))
    rows = rows[~is_missing]
    if (names := model.names.take(rows)).null_count:
        raise InputError("This model keeps no names, which ONNX needs. Train it with features.keep_names = true.")
    parts = [encoder.by_name[name].as_source for name in column.sources] or [column]
    bins = {each.name: _bins(each) for each in parts if each.kind is Kind.BINNED}
    guesses = [
        (text, row)
        for row, name in zip(rows.tolist(), names.to_pylist(), strict=True)
        for text in _guesses(encoder, bins, column, name[len(column.name) + 1 :])
    ]
    ids = hash_texts(pa.array([text for text, _ in guesses], pa.string()), np.full(len(guesses), encoder.seeds[place]))
    right = {text: row for (text, row), hashed in zip(guesses, ids, strict=True) if hashed == model.ids[row]}
    if lost := set(rows.tolist()) - set(right.values()):
        raise InputError(
            f'The feature "{model.feature_name(min(lost))}" cannot be exported. Use Scorer for this model.'
        )
    return found | right


def _bins(column: Column) -> dict[str, list[str]]:
    """Close edges may read alike."""
    bins: dict[str, list[str]] = {}
    for number in map(str, range(len(column.edges) + 1)):
        bins.setdefault(column.readable(number, {}), []).append(number)
    return bins


def _guesses(encoder: Encoder, bins: dict[str, dict[str, list[str]]], column: Column, readable: str) -> Iterator[str]:
    yield from bins.get(column.name, {}).get(readable, [readable])
    if readable == "(missing)":
        yield ABSENT
    if column.kind is Kind.CROSS:
        pieces = readable.split(" & ")  # a value may hold that too
        for cuts in combinations(range(1, len(pieces)), len(column.sources) - 1):
            parts = (" & ".join(pieces[start:stop]) for start, stop in pairwise([0, *cuts, len(pieces)]))
            named = zip(column.sources, parts, strict=True)
            options = (_guesses(encoder, bins, encoder.by_name[source], part) for source, part in named)
            yield from map(JOINT.join, product(*options))
