import math
from collections import Counter

import numpy as np
import pyarrow as pa
import pytest
import xxhash

from lsplm_spark import InputError
from lsplm_spark.features.bins import bin_edges
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.values.hashing import chain, hash_texts


def features(columns, session=None, **values):
    """Each row's features by readable name."""
    encoder, rows = Encoder(tuple(columns)), len(next(iter(values.values())))
    arrays = {name: column if isinstance(column, pa.Array) else pa.array(column) for name, column in values.items()}
    encoded = encoder.encode_rows(arrays, pa.array(session) if session else pa.nulls(rows))
    block, found = encoded.block, []
    for row, group in enumerate(np.repeat(np.arange(len(block.offsets) - 1), np.diff(block.offsets))):
        total = Counter()
        for side, at in ((block.common, group), (block.own, row)):
            for entry in range(side.starts[at], side.starts[at + 1]):
                index = side.indices[entry]
                total[encoder.feature_name(encoded.columns[index], encoded.text[index].as_py())] += side.values[entry]
        found.append(pytest.approx(dict(total)))
    return found


def test_hashes_match_the_xxhash_package_at_every_length():
    random = np.random.default_rng(0)
    texts = ["".join(random.choice(list("aé字7 "), length)) for length in range(100)]
    seeds = random.integers(-(2**63), 2**63 - 1, 100)
    expected = [
        xxhash.xxh64_intdigest(text.encode(), int(seed) % 2**64) for text, seed in zip(texts, seeds, strict=True)
    ]
    assert hash_texts(pa.array(["cut", *texts])[1:], seeds).view(np.uint64).tolist() == expected


def test_hashes_chain_as_sparks_do():
    assert (chain("ABC"), chain("ABC", "DEF")) == (4105715581806190027, 3233247871021311208)


@pytest.mark.parametrize("values", [[7, None], ["7", None], [7.0, math.nan], pa.array([7, None], pa.int8())])
def test_an_id_is_the_same_in_any_type(values):
    assert features([Column("a", Kind.CATEGORY)], a=values) == [{"a=7": 1}, {"a=(missing)": 1}]


def test_array_elements_share_a_unit_norm():
    found = features([Column("a", Kind.LIST)], a=[["x", "y", None, "x"], None, [], [""]])
    assert found == [{"a=x": 1.0, "a=y": 0.5, "a=(missing)": 0.5}, {"a=(missing)": 1}, {}, {"a=(missing)": 1}]


def test_text_splits_into_elements():
    found = features([Column("a", Kind.LIST, separator="|")], a=["x| y ||z|w", None, "007"])
    assert found == [dict.fromkeys(["a=x", "a=y", "a=z", "a=w"], 0.5), {"a=(missing)": 1}, {"a=007": 1}]


def test_maps_carry_their_numbers():
    maps = pa.array([{9: 9.0}, {1: 2.5, 2: None}, None, {}], pa.map_(pa.int32(), pa.float64()))[1:]
    assert features([Column("a", Kind.MAP)], a=maps) == [{"a=1": 2.5, "a=(missing)": 1}, {"a=(missing)": 1}, {}]


def test_a_value_on_an_edge_is_in_the_bin_above():
    found = features([Column("a", Kind.BINNED, edges=(1.0, 2.0))], a=[-math.inf, 1.0, math.inf, math.nan])
    assert found == [{"a=[-inf, 1)": 1}, {"a=[1, 2)": 1}, {"a=[2, inf)": 1}, {"a=(missing)": 1}]


def test_continuous_values_are_standardised_and_clipped():
    found = features([Column("a", Kind.CONTINUOUS, mean=1e9, scale=2.0)], a=[1e9 + 1, math.inf, None])
    assert found == [{"a": 0.5}, {"a": 10}, {"a=(missing)": 1}]


def test_crosses_and_overlaps_join_a_sessions_columns_to_each_row():
    columns = [
        Column("liked", Kind.LIST, common=True),
        Column("genre", Kind.LIST),
        Column("x", Kind.CROSS, sources=("liked", "genre")),
        Column("o", Kind.OVERLAP, sources=("liked", "genre")),
    ]
    found = features(columns, [1, 1, 2], liked=[["a", "b"], ["a", "b"], []], genre=[["b", "a"], None, ["a"]])
    derived = [{name: value for name, value in row.expected.items() if name[1] == "="} for row in found]
    assert derived[0] == pytest.approx({"o=2": 1, **{f"x={a} & {b}": 0.5 for a in "ab" for b in "ab"}})
    assert derived[1] == pytest.approx({"o=0": 1, "x=a & (missing)": 0.5**0.5, "x=b & (missing)": 0.5**0.5})
    assert derived[2] == {"o=(missing)": 1}


def test_only_runs_with_one_id_and_equal_common_columns_are_grouped():
    encoder = Encoder((Column("a", Kind.LIST, common=True),))
    values = pa.array([[1], [1], [1], [2], [3], [3], [4], [4]])
    encoded = encoder.encode_rows({"a": values}, pa.array(["s", "s", "t", "t", None, None, "s", "s"]))
    assert encoded.block.offsets.tolist() == [0, 2, 3, 4, 5, 6, 8]
    assert len(encoded.block.common.indices) == 6


@pytest.mark.parametrize(
    ("kind", "values", "cause"),
    [
        (Kind.CATEGORY, [1.5], "a fraction"),
        (Kind.CATEGORY, [2.0**60], "too large"),
        (Kind.CATEGORY, [[1]], "Convert it"),
        (Kind.LIST, ["a|b"], "arrays"),
        (Kind.LIST, [list(range(10**6))], "limit is 100,000"),
        (Kind.BINNED, ["1,5"], "1,5"),
    ],
)
def test_unclear_values_are_refused_by_column(kind, values, cause):
    with pytest.raises(InputError, match=f'"a".*{cause}'):
        features([Column("a", kind)], a=values)


def test_even_values_get_even_bins():
    assert bin_edges(np.arange(100.0), np.ones(100), 4) == (24.5, 49.5, 74.5)


def test_a_dominant_value_takes_one_bin_and_leaves_the_rest_to_the_others():
    assert bin_edges(np.arange(91.0), np.array([10_000.0] + [1.0] * 90), 4) == (0.5, 30.5, 60.5)
