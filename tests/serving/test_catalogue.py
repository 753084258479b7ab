import threading

import numpy as np
import pandas as pd
import pytest

from lsplm_spark import InputError, Scorer
from tests import every_type, page_scorer
from tests.serving.conftest import variant

ROWS = every_type.rich_rows(1, 200, novel=True)
COMMON = "user", "liked", "context", "at"
USERS = [{name: row[name] for name in COMMON} | {"slot": 1} for row in ROWS[::97]]
# Every item has a twin with a smaller key that comes later.
ITEMS = [
    {name: value for name, value in row.items() if name not in (*COMMON, "slot")} | {"key": 2**62 - place}
    for place, row in enumerate(ROWS[:150] * 2)
]
KEYS = [item["key"] for item in ITEMS]


@pytest.mark.filterwarnings("ignore:overflow")
def test_scores_by_key_and_by_session_are_those_of_the_format_page(model):
    scorer, slots = Scorer.load(model), [place % 4 for place in range(len(ITEMS))]
    catalogue = scorer.catalogue(ITEMS, key="key")
    for user in USERS[:3]:
        placed = [item | {"slot": slot} for item, slot in zip(ITEMS, slots, strict=True)]
        expected = scorer.score([user | item for item in placed])
        given = {"slot": slots} if "slot" in scorer.columns else None
        np.testing.assert_allclose(catalogue.score(user, KEYS, given), expected, atol=1e-9)
        np.testing.assert_allclose(scorer.score_session(user, placed), expected, atol=1e-9)
    np.testing.assert_allclose(expected, page_scorer.score(model, [user | item for item in placed]), atol=1e-3)


@pytest.mark.parametrize("of_item", [{}, {"slot": 2}])
def test_the_top_is_that_of_scoring_all_with_ties_to_the_smaller_key(model, of_item):
    scorer, items = Scorer.load(model), [item | of_item for item in ITEMS]
    catalogue = scorer.catalogue(items, key="key")
    for user in USERS:
        scores = catalogue.score(user, KEYS)
        np.testing.assert_allclose(scores, scorer.score([user | item for item in items]), atol=1e-9)
        order = [key for _, key in sorted(zip(-scores, KEYS, strict=True))]
        for k in (1, 7, 1000):
            keys, best = catalogue.top(user, k)
            assert keys == order[:k]
            np.testing.assert_allclose(best, np.sort(scores)[::-1][:k], atol=1e-12)
        assert catalogue.top(user, 5, exclude=[str(order[0]), order[2], "unknown"])[0] == [order[1], *order[3:7]]
    assert catalogue.top(USERS[0], 5, exclude=np.array(KEYS))[0] == []


@pytest.mark.parametrize("paired", [False, True])
def test_a_request_sees_all_of_an_update_or_none(tmp_path, paired):
    scorer, user = Scorer.load(variant(tmp_path, paired=paired)), USERS[0]
    editions = [[item | {"key": place} for place, item in enumerate(ITEMS[first : first + 40])] for first in (0, 40)]
    expected = [scorer.score([user | item for item in edition]) for edition in editions]
    catalogue, seen, done = scorer.catalogue(editions[0], "key"), [], threading.Event()

    def ask():
        while not done.is_set():
            keys, scores = catalogue.top(user, 100)
            seen.extend([catalogue.score(user, range(40)), scores[np.argsort(keys)]])

    threads = [threading.Thread(target=ask) for _ in range(2)]
    for thread in threads:
        thread.start()
    for turn in range(1, 30):
        catalogue.add(editions[turn % 2])
    done.set()
    for thread in threads:
        thread.join()
    assert seen
    assert all(any(np.allclose(scores, each, atol=1e-9) for each in expected) for scores in seen)
    catalogue.add(pd.DataFrame([ITEMS[0] | {"key": "77", "tags": [7]}]))
    assert len(catalogue) == 41
    added = scorer.score([user | ITEMS[0] | {"tags": [7]}])
    np.testing.assert_allclose(catalogue.score(user, [77, 3]), [*added, expected[1][3]], atol=1e-9)


def test_bad_items_and_requests_are_named(tmp_path):
    scorer = Scorer.load(variant(tmp_path))
    catalogue = scorer.catalogue(ITEMS[:3], "key")
    faults = {
        "more than once": lambda: catalogue.add(ITEMS[5:6] * 2),
        "is null in 1": lambda: catalogue.add([ITEMS[0] | {"key": None}]),
        '"word" is missing': lambda: catalogue.add([{"key": 1}]),
        "no item 5": lambda: catalogue.score(USERS[0], [KEYS[0], 5]),
        '"liked" is missing': lambda: catalogue.top({"user": 7, "context": None, "at": None, "slot": 1}, 3),
        "needs 1 values": lambda: catalogue.score(USERS[0], KEYS[:1], {"slot": [1, 2]}),
        'have "word" already': lambda: catalogue.score(USERS[0], KEYS[:1], {"word": ["a"]}),
        "1 item or more": lambda: catalogue.top(USERS[0], 0),
    }
    for cause, fault in faults.items():
        with pytest.raises(InputError, match=cause):
            fault()
    assert len(catalogue.top(USERS[0], 10)[0]) == 3


def keyed(keys):
    return pd.DataFrame(ITEMS[: len(keys)]).assign(key=keys)


@pytest.mark.parametrize("keys", [[1, 2, 3], ["1", "2", "3"], [1.0, 2.0, 3.0], ["1 ", "2 ", "3 "]])
def test_a_key_is_excluded_in_any_spelling_and_handed_back_as_it_came(tmp_path, keys):
    catalogue = Scorer.load(variant(tmp_path)).catalogue(keyed(keys), "key")
    for exclude in (["2.0"], np.array([2, np.nan]), pd.array([2, None]), [2], {"2"}, ["2  ", "002", "x"]):
        assert sorted(catalogue.top(USERS[0], 3, exclude)[0]) == [keys[0], keys[2]]
    for missing in (None, np.nan, pd.NA):
        assert sorted(catalogue.top(USERS[0], 3, missing)[0]) == keys
    with pytest.raises(InputError, match="lost its last digits"):
        catalogue.top(USERS[0], 3, ["1.23457E+17"])


def test_later_keys_may_be_larger_but_never_change_their_meaning(tmp_path):
    catalogue = Scorer.load(variant(tmp_path)).catalogue(keyed(np.array([7, 8], np.int32)), "key")
    before = catalogue.score(USERS[0], [7])
    catalogue.add([ITEMS[3] | {"key": 2**40}, ITEMS[4] | {"key": "9"}])
    with pytest.raises(InputError, match="'007'"):
        catalogue.add([ITEMS[5] | {"key": "007"}])
    assert sorted(catalogue.top(USERS[0], 9)[0]) == [7, 8, 9, 2**40]
    assert catalogue.score(USERS[0], [7]) == before


@pytest.mark.parametrize(
    "keys", [["n", "y", "t"], ["1", "NA", "-"], [1.0, 2.0, 2.5], list(pd.date_range("2026-12-01", periods=3, freq="h"))]
)
def test_keys_that_differ_stay_apart(tmp_path, keys):
    catalogue = Scorer.load(variant(tmp_path)).catalogue(keyed(keys)[:2], "key")
    catalogue.add(keyed(keys)[2:])
    assert sorted(catalogue.top(USERS[0], 9, exclude=[keys[1], 7.5])[0]) == sorted(keys[::2])
