"""`top` over a million items, plain, with crosses and with a rule. Usage: top.py PLAIN CROSSED, MovieLens-1M models."""

import sys
import timeit
from functools import partial
from statistics import median

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from real_data import DATA

from lsplm_spark import Scorer

ITEMS, OF_AN_ITEM = 1_000_000, ("item_id", "release_year", "genres")

if __name__ == "__main__":
    rows, random = pq.read_table(DATA / "movielens/test.parquet"), np.random.default_rng(0)
    columns = {name: rows[name].take(random.integers(len(rows), size=ITEMS)) for name in OF_AN_ITEM}  # so all differ
    items, (user,) = pa.table({"key": np.arange(ITEMS)} | columns), rows[:1].drop_columns(OF_AN_ITEM).to_pylist()
    plain, crossed = map(Scorer.load, sys.argv[1:])
    with_countries = items.append_column("country", pa.array(random.integers(10, size=ITEMS)))
    catalogues = {
        "plain": plain.catalogue(items, "key"),
        "with crosses": crossed.catalogue(items, "key"),
        "with a rule that leaves a tenth": plain.catalogue(with_countries, "key", match=["country"]),
    }
    ways = [partial(catalogue.top, user | {"country": 3}, 50) for catalogue in catalogues.values()]
    turns = [[median(timeit.repeat(way, number=1, repeat=21)) for way in ways] for _ in range(5)]
    times = 1000 * np.median(turns, axis=0)
    for name, milliseconds in zip(catalogues, times, strict=True):
        print(f"{name}: {milliseconds:.1f} ms, {milliseconds / times[0]:.2f} times as long")
