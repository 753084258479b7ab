"""Frames and labels as users have them."""

import numpy as np
import pandas as pd
import polars as pl
import pyarrow as pa
import pytest
from sklearn.metrics import log_loss

from lsplm_spark import InputError, LocalClassifier, Scorer

RANDOM = np.random.default_rng(0)
GROUP = RANDOM.integers(3, size=3000)
CLICKED = RANDOM.random(3000) < np.array([0.1, 0.6, 0.3])[GROUP]
RATES = pd.Series(CLICKED).groupby(GROUP).transform("mean").to_numpy()
WORDS = np.array(["a", "a much longer word", "c"])[GROUP].tolist()
STRUCTS = [[{"os": "ios"}, {"os": "web"}, None][each] for each in GROUP]


def classifier(name="x", **params):
    return LocalClassifier(**{"regions": 1, "l1": 0, "l21": 0, "l2": 1e-3, "features": {"own": [name]}} | params)


FRAMES = {
    "Polars Categorical": lambda: pl.DataFrame({"x": pl.Series(WORDS, dtype=pl.Categorical)}),
    "Polars Enum": lambda: pl.DataFrame({"x": pl.Series(WORDS, dtype=pl.Enum(sorted(set(WORDS))))}),
    "Polars lists of text": lambda: pl.DataFrame({"x": [[word] for word in WORDS]}),
    "Polars lists of categories": lambda: pl.DataFrame(
        {"x": pl.Series([[w] for w in WORDS], dtype=pl.List(pl.Categorical))}
    ),
    "Polars arrays": lambda: pl.DataFrame({"x": pl.Series([[w] for w in WORDS], dtype=pl.Array(pl.String, 1))}),
    "Polars structs": lambda: pl.DataFrame({"x": STRUCTS}),
    "category of whole floats": lambda: pd.DataFrame({"x": pd.Categorical(np.array([1, 2, np.nan])[GROUP])}),
    "category of fractions": lambda: pd.DataFrame({"x": pd.Categorical(np.array([0.5, 2, 7.25])[GROUP])}),
    "pd.cut": lambda: pd.DataFrame({"x": pd.cut(GROUP, [-1, 0, 1])}),
    "pd.cut in Arrow": lambda: pa.table(pd.DataFrame({"x": pd.cut(GROUP, [-1, 0, 1])})),
    "float index": lambda: pd.DataFrame({"x": WORDS}, index=RANDOM.random(3000)),
    "Arrow-backed structs": lambda: pa.table({"x": STRUCTS}).to_pandas(types_mapper=pd.ArrowDtype),
    "Arrow-backed lists": lambda: pa.table({"x": [[[1], [2], None][each] for each in GROUP]}).to_pandas(
        types_mapper=pd.ArrowDtype
    ),
    "nullable booleans": lambda: pd.DataFrame({"x": pd.array([[True, False, None][each] for each in GROUP])}),
}


@pytest.mark.parametrize("kind", FRAMES)
def test_each_value_of_a_frame_is_an_id_with_its_own_click_rate(tmp_path, kind):
    frame = FRAMES[kind]()
    fitted = classifier("x.os" if "structs" in kind else "x").fit(frame, CLICKED)
    fitted.save(tmp_path / "model")
    scorer = Scorer.load(tmp_path / "model", follow_seconds=60)
    keyed = frame.with_row_index("key") if isinstance(frame, pl.DataFrame) else None
    keyed = frame.append_column("key", pa.array(range(3000))) if isinstance(frame, pa.Table) else keyed
    keyed = frame.assign(key=range(3000)) if isinstance(frame, pd.DataFrame) else keyed
    np.testing.assert_allclose(fitted.predict_proba(frame)[:, 1], RATES, atol=2e-3)
    np.testing.assert_allclose(scorer.catalogue(keyed, "key").score({}, range(3000)), RATES, atol=2e-3)
    assert not any("=[" in name for name in fitted.weights_table()["feature"])  # no bins


@pytest.mark.parametrize(
    "frame",
    [
        pd.DataFrame({"x": STRUCTS}),
        pa.table({"x": pa.array([each and list(each.items()) for each in STRUCTS], pa.map_(pa.string(), pa.string()))}),
    ],
)
def test_a_misspelt_field_is_refused(frame):
    with pytest.raises(InputError, match=r'No row has the field "x\.oss"\. Did you mean "os"'):
        classifier("x.oss").fit(frame, CLICKED)


@pytest.mark.parametrize(
    ("other", "click", "positive"),
    [
        ("skip", "click", None),
        ("no", "yes", None),
        (-1, 1, None),
        (False, True, None),
        ("view", "buy", "buy"),
        (2, 1, 1),
    ],
)
def test_a_saved_model_serves_the_click_and_keeps_its_classes(tmp_path, other, click, positive):
    frame, labels = pd.DataFrame({"x": WORDS}), np.where(CLICKED, click, other)
    fitted = classifier(positive=positive).fit(frame, labels)
    fitted.save(tmp_path / "model")
    loaded = LocalClassifier.load(tmp_path / "model")
    np.testing.assert_allclose(Scorer.load(tmp_path / "model").score(frame), RATES, atol=2e-3)
    for each in (fitted, loaded, LocalClassifier(**loaded.get_params()).fit(frame, labels)):
        assert each.classes_.tolist() == sorted([other, click])
        np.testing.assert_allclose(each.predict_proba(frame)[:, each.classes_.tolist().index(click)], RATES, atol=2e-3)
        np.testing.assert_array_equal(each.predict(frame), np.where(GROUP == 1, click, other))


@pytest.mark.parametrize("labels", [("view", "buy"), (2, 1)])
def test_labels_that_do_not_say_which_is_the_click_are_fitted_but_not_saved(tmp_path, labels):
    frame, y = pd.DataFrame({"x": WORDS}), np.array(labels)[CLICKED.astype(int)]
    with pytest.raises(InputError, match="positive="):
        classifier().fit(frame, y).save(tmp_path / "model")
    with pytest.raises(InputError, match="Name one of them"):
        classifier(positive="click").fit(frame, y)
    assert not list(tmp_path.iterdir())


def test_validation_rows_count_by_their_weights(tmp_path):
    frame, weights = pd.DataFrame({"x": WORDS}), np.where(GROUP == 0, 9.0, 1.0)
    fitted = classifier().fit(frame, CLICKED, validation=(frame, CLICKED, weights))
    expected = log_loss(CLICKED, fitted.predict_proba(frame), sample_weight=weights)
    assert fitted._model.training.run.validation.logloss == pytest.approx(expected, abs=1e-5)
    with pytest.raises(InputError, match=r"\(X, y, weights\)"):
        classifier().fit(frame, CLICKED, validation=(frame, CLICKED, weights, None))


def test_validation_rows_of_a_matrix_with_no_weight_change_nothing():
    X, flipped = np.eye(3)[GROUP], np.concatenate([CLICKED, ~CLICKED])
    plain = LocalClassifier(regions=1).fit(X, CLICKED, validation=(X, CLICKED))
    padded = LocalClassifier(regions=1).fit(
        X, CLICKED, validation=(np.vstack([X, X]), flipped, np.repeat([1, 0], 3000))
    )
    np.testing.assert_allclose(padded.predict_proba(X), plain.predict_proba(X), atol=1e-4)


def test_a_flag_that_the_first_rows_lack_is_still_a_flag():
    words = pd.Series(np.where(GROUP == 1, "True", "False")).where(np.arange(3000) >= 1500)
    fitted = classifier().fit(pd.DataFrame({"x": words}), CLICKED)
    np.testing.assert_allclose(fitted.predict_proba([{"x": 1.0}])[0, 1], CLICKED[words == "True"].mean(), atol=2e-3)
