"""Choosing the features that get a row of weights."""

from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD, StorageLevel

from lsplm_spark.core.census import Census, Totals
from lsplm_spark.core.layout import Role
from lsplm_spark.errors import InputError
from lsplm_spark.features.counting import merge_counts
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.spark.names import STOPPING, TRAINING
from lsplm_spark.spark.prepare.parcels import Extent
from lsplm_spark.spark.tables.split import Rows

# Under learnt penalties, a large vocabulary loses the features that have neither this many rows nor this total |value|.
_FEW_FEATURES, _ENOUGH_ROWS, _ENOUGH_MASS = 200_000, 20, 1.5


@dataclass(frozen=True)
class Vocabulary:
    """The chosen features, most frequent first, after row 0 for the intercepts."""

    census: Census
    text: pa.StringArray | None  # (rows,) None where names are not to be kept
    seen: int  # distinct features before any was left out


def choose_features(
    counts: RDD, extent: Extent, encoder: Encoder, rows: Rows, min_mass: float | None, approve: Callable[[int], None]
) -> Vocabulary:
    """Features below `min_mass` would end as zero anyway; under learnt penalties there is no such bound.

    `approve` gets the number of features before any is collected.
    """
    spec, roles = rows.features, np.array([column.role for column in encoder.columns], np.int8)
    min_count, few = spec.min_count, _FEW_FEATURES / max(counts.getNumPartitions(), 1)

    def screen(shards: Iterable[pa.Table]) -> Iterator[tuple[int, pa.Table]]:
        if tables := list(shards):
            table = merge_counts(tables)
            count, mass = table["count"].to_numpy(), table["mass"].to_numpy()
            seen = int(np.count_nonzero(count))
            if min_mass is None:
                matters = (
                    (seen <= few)
                    | (count >= _ENOUGH_ROWS)
                    | (mass >= _ENOUGH_MASS * table["weight"].to_numpy() / np.maximum(count, 1))
                )
            else:
                matters = mass >= min_mass
            yield (
                seen,
                table.filter((matters | (roles[table["column"].to_numpy()] == Role.POSITION)) & (count >= min_count)),
            )

    shards = counts.mapPartitions(screen).persist(StorageLevel.DISK_ONLY)
    try:
        summaries = shards.mapValues(lambda table: np.unique(table["count"].to_numpy(), return_counts=True)).collect()
        if not summaries:
            raise InputError("No row has any feature: all arrays, maps and vectors are empty. Check the columns.")
        size, least = _cut([frequencies for _, frequencies in summaries], spec.max_features)
        approve(size)
        frequent = shards.map(lambda shard: shard[1].filter(shard[1]["count"].to_numpy() >= least))
        table = pa.concat_tables(frequent.collect())
    finally:
        shards.unpersist(blocking=True)
    table = table.sort_by([("count", "descending"), ("id", "ascending")])[:size]
    text = pa.concat_arrays([pa.nulls(1, pa.string()), *table["text"].chunks]) if spec.keep_names else None
    return Vocabulary(_census(table, extent, roles, rows.finish), text, sum(seen for seen, _ in summaries))


def _census(table: pa.Table, extent: Extent, roles: NDArray[np.int8], finish: bool) -> Census:
    def totals(part: int, prefix: str) -> Totals:
        sums, energy = (table[prefix + name].to_numpy() for name in ("sum", "energy"))
        weight = extent.weight[part].sum()
        return Totals(np.insert(sums, 0, weight), np.insert(energy, 0, weight), float(extent.weight[part, 1]))

    columns, trained = table["column"].to_numpy(), [TRAINING, STOPPING] if finish else [TRAINING]
    magnitude = table["mass"].to_numpy() / np.maximum(table["weight"].to_numpy(), 1e-300)
    return Census(
        ids=np.insert(table["id"].to_numpy(), 0, 0),
        roles=np.insert(roles[columns], 0, Role.INTERCEPT),
        columns=np.insert(columns + 1, 0, 0),
        magnitude=np.insert(magnitude, 0, extent.weight[trained, 1].sum() / extent.rows[trained, 1].sum()),
        training=totals(TRAINING, ""),
        validation=totals(STOPPING, "validation_"),
        column_count=len(roles),
        position=Role.POSITION in roles,
        finish=finish,
    )


def _cut(frequencies: list[tuple[NDArray, NDArray]], limit: int) -> tuple[int, float]:
    """How many features are kept, and the count of the rarest, given how many features have each count."""
    features_by_count: Counter[float] = Counter()
    for counts, features in frequencies:
        features_by_count.update(dict(zip(counts.tolist(), features.tolist(), strict=True)))
    size = 0
    for count in sorted(features_by_count, reverse=True):
        size += features_by_count[count]
        if size >= limit:
            return limit, count
    return size, 0
