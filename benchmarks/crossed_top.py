"""`top` over a million items, with and without crosses. Usage: crossed_top.py PLAIN CROSSED, MovieLens-1M models."""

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
    ways = [partial(Scorer.load(path).catalogue(items, "key").top, user, 50) for path in sys.argv[1:]]
    turns = [[median(timeit.repeat(way, number=1, repeat=21)) for way in ways] for _ in range(5)]
    plain, crossed = 1000 * np.median(turns, axis=0)
    print(f"plain {plain:.1f} ms, with crosses {crossed:.1f} ms, {crossed / plain:.2f}x")
