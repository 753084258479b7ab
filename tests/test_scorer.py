import math
import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from scipy.special import logit

from lsplm_spark import InputError, Scorer
from tests import every_type, page_scorer
from tests.logs import SAMPLE

ROWS = every_type.rows(1, 100, novel=True)


@pytest.fixture(scope="module")
def scorer():
    return Scorer.load(SAMPLE / "store")


def test_a_scorer_written_from_the_format_page_gives_the_same_scores(scorer):
    (folder,) = (SAMPLE / "store/versions").iterdir()
    np.testing.assert_allclose(scorer.score(ROWS), page_scorer.score(folder, ROWS), atol=1e-6)


def test_a_rows_score_does_not_depend_on_its_batch_or_thread(scorer):
    with ThreadPoolExecutor(8) as pool:
        alone = np.concatenate(list(pool.map(lambda row: scorer.score([row]), ROWS)))
    np.testing.assert_allclose(alone, scorer.score(ROWS), atol=1e-12)


def test_ids_may_arrive_as_numbers_or_text_and_names_in_any_case(scorer):
    def as_text(value):
        return None if value is None else str(value)

    mixed = [
        row
        | {
            "user": as_text(row["user"]),
            "tags": row["tags"] and list(map(as_text, row["tags"])),
            "price": as_text(row["price"]),
        }
        if place % 2
        else {name.upper(): value for name, value in row.items()}
        for place, row in enumerate(ROWS)
    ]
    np.testing.assert_array_equal(scorer.score(mixed), scorer.score(ROWS))


def test_pandas_and_arrow_give_the_same_scores_as_dicts(scorer):
    frame = pd.DataFrame(ROWS).assign(user=pd.array([row["user"] for row in ROWS], "Int64"))
    columns = {name: [row[name] for row in ROWS] for name in ROWS[0]}
    table = pa.table(columns | {"counts": pa.array(columns["counts"], pa.map_(pa.string(), pa.float64()))})
    for rows in (frame, table):
        np.testing.assert_array_equal(scorer.score(rows), scorer.score(ROWS))
    assert len(scorer.score([])) == len(scorer.score_session({}, [])) == 0


def test_a_session_scores_as_its_rows_do(scorer):
    for common in ({"user": 7, "liked": ["a", "字"]}, {"user": None, "liked": None}):
        candidates = [{name: value for name, value in row.items() if name not in common} for row in ROWS]
        expected = scorer.score([common | candidate for candidate in candidates])
        np.testing.assert_allclose(scorer.score_session(common, candidates), expected, atol=1e-12)


@pytest.mark.parametrize("liked", [[], [""], ["a\0b"], ["a", None, "\0"], ("a", "字"), None])
@pytest.mark.parametrize("word", ["", "a\0", "\0", "a", None])
def test_a_session_with_odd_text_scores_as_the_format_page_says(scorer, word, liked):
    (folder,) = (SAMPLE / "store/versions").iterdir()
    user = {"user": 7, "liked": liked}
    candidates = [{name: row[name] for name in row if name not in user} | {"word": word} for row in ROWS[:3]]
    expected = page_scorer.score(folder, [user | candidate for candidate in candidates])
    np.testing.assert_allclose(scorer.score_session(user, candidates), expected, atol=1e-6)


def test_a_missing_column_is_named(scorer):
    with pytest.raises(InputError, match=r'"word" is missing.*"words"'):
        scorer.score([ROWS[0], {name.replace("word", "words"): value for name, value in ROWS[1].items()}])


def test_relevance_alone_needs_no_position(scorer):
    placed = [row for row in ROWS if row["slot"] == 1]
    unplaced = [{name: value for name, value in row.items() if name != "slot"} for row in placed]
    factors = scorer.score(placed) / Scorer.load(SAMPLE / "store", use_position=False).score(unplaced)
    assert 0 < factors[0] < 1
    np.testing.assert_allclose(factors, factors[0])
    with pytest.raises(InputError, match="use_position=False"):
        scorer.score(unplaced)


def test_an_explanation_adds_up_and_an_effect_is_what_removing_the_feature_does():
    scorer, row = Scorer.load(SAMPLE / "store", use_position=False), ROWS[0] | {"word": "a", "age": math.nan}
    found = scorer.explain(row, top=100)
    with_word, without = scorer.score([row, row | {"word": "never seen"}])
    assert found.probability == pytest.approx(with_word)
    assert np.dot(found.region_shares, found.region_probabilities) == pytest.approx(with_word)
    assert dict(found.features)["word=a"] == pytest.approx(logit(with_word) - logit(without), abs=1e-6)
    assert (np.diff([abs(effect) for _, effect in found.features]) <= 0).all()


def test_serving_needs_only_numpy_numba_and_arrow():
    program = f"""
import sys
sys.modules.update(dict.fromkeys(["pyspark", "py4j", "pydantic", "sklearn", "jinja2", "optuna"]))
from lsplm_spark import Scorer
scorer = Scorer.load({str(SAMPLE / "store")!r})
print(scorer.score([dict.fromkeys(scorer.columns)])[0])
"""
    assert 0 < float(subprocess.check_output([sys.executable, "-c", program])) < 1
