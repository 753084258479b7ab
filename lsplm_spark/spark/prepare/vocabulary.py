"""Choosing the features that get a row of weights."""

import pickle
from collections import Counter
from collections.abc import Callable, Iterable, Iterator
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import RDD, StorageLevel

from lsplm_spark.core.layout import Role
from lsplm_spark.core.objective import Census
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.prepare.counting import merge_counts
from lsplm_spark.spark.prepare.parcels import Extent


@dataclass(frozen=True)
class Vocabulary:
    """The chosen features, most frequent first, after row 0 for the intercepts."""

    census: Census
    columns: NDArray[np.int32]  # (rows,) places in the encoder's columns
    text: pa.StringArray | None  # (rows,) None where names are not to be kept
    seen: int  # distinct features before any was left out


def choose_features(
    counts: RDD, extent: Extent, encoder: Encoder, spec: FeatureSpec, min_mass: float, approve: Callable[[int], None]
) -> Vocabulary:
    """Features below `min_mass` would end as zero anyway. `approve` gets their number before any is collected."""
    roles, min_count = np.array([column.role for column in encoder.columns], np.int8), spec.min_count

    def screen(parcels: Iterable[tuple[tuple, bytes]]) -> Iterator[tuple[int, pa.Table]]:
        if tables := [pickle.loads(content) for _, content in parcels]:
            table = merge_counts(tables)
            matters = (table["mass"].to_numpy() >= min_mass) | (roles[table["column"].to_numpy()] == Role.POSITION)
            yield len(table), table.filter(matters & (table["count"].to_numpy() >= min_count))

    shards = counts.mapPartitions(screen).persist(StorageLevel.DISK_ONLY)
    try:
        summaries = shards.mapValues(lambda table: np.unique(table["count"].to_numpy(), return_counts=True)).collect()
        size, least = _cut([frequencies for _, frequencies in summaries], spec.max_features)
        approve(size)
        frequent = shards.map(lambda shard: shard[1].filter(shard[1]["count"].to_numpy() >= least))
        table = pa.concat_tables(frequent.collect())
    finally:
        shards.unpersist(blocking=True)
    table = table.sort_by([("count", "descending"), ("id", "ascending")])[:size]
    return _as_vocabulary(table, extent, roles, spec.keep_names, sum(seen for seen, _ in summaries))


def _as_vocabulary(table: pa.Table, extent: Extent, roles: NDArray[np.int8], named: bool, seen: int) -> Vocabulary:
    def with_intercept(name: str, value: float) -> NDArray:
        return np.insert(table[name].to_numpy(), 0, value)

    columns = with_intercept("column", 0)
    census = Census(
        ids=with_intercept("id", 0),
        roles=np.insert(roles[columns[1:]], 0, Role.INTERCEPT),
        sums=with_intercept("sum", extent.weight),
        energy=with_intercept("energy", extent.weight),
        click_rate=extent.clicks / extent.weight,
        position=Role.POSITION in roles,
    )
    text = pa.concat_arrays([pa.nulls(1, pa.string()), *table["text"].chunks]) if named else None
    return Vocabulary(census, columns, text, seen)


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
