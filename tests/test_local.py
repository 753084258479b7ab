import numpy as np
import pandas as pd
import pytest
from sklearn.base import clone
from sklearn.datasets import make_classification
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss, roc_auc_score
from sklearn.model_selection import GridSearchCV, train_test_split
from sklearn.pipeline import make_pipeline
from sklearn.preprocessing import StandardScaler
from sklearn.utils.estimator_checks import parametrize_with_checks

from lsplm_spark import InputError, LocalClassifier


def quadrants(seed, rows=3000):
    X = np.random.default_rng(seed).uniform(-1, 1, (rows, 2))
    return X, X[:, 0] * X[:, 1] > 0


def test_one_region_matches_sklearn_logistic_regression(real_data):
    table = pd.read_csv(real_data / "adult/adult.data", header=None, skipinitialspace=True)
    y, numbers = table.pop(14) == ">50K", table.select_dtypes("number")
    X = np.hstack([StandardScaler().fit_transform(numbers), pd.get_dummies(table.drop(columns=numbers.columns))])
    theirs = LogisticRegression(l1_ratio=1, C=0.5, solver="liblinear", intercept_scaling=100, tol=1e-6).fit(X, y)
    objective = log_loss(y, theirs.predict_proba(X), normalize=False) + 2 * np.abs(theirs.coef_).sum()
    assert LocalClassifier(regions=1, l1=2, l21=0).fit(X, y).objective_ == pytest.approx(objective, rel=1e-4)


@pytest.mark.parametrize("seed", range(3))
def test_regions_separate_a_pattern_that_no_line_does(seed):
    X, y = quadrants(1)
    mixture, line = (
        LocalClassifier(regions, seed=seed).fit(*quadrants(0)).predict_proba(X)[:, 1] for regions in (12, 1)
    )
    assert roc_auc_score(y, mixture) > 0.97
    assert roc_auc_score(y, line) == pytest.approx(0.5, abs=0.05)


def test_dense_data_reaches_the_published_auc():
    X, y = make_classification(n_samples=1000, n_features=15, n_informative=10, n_redundant=5, random_state=42)
    X, X_test, y, y_test = train_test_split(X, y, test_size=0.2, random_state=42)
    X, X_valid, y, y_valid = train_test_split(X, y, test_size=0.3, random_state=42)
    scale = StandardScaler().fit(X).transform
    models = [
        LocalClassifier(l1=1, l21=1, seed=seed).fit(scale(X), y, validation=(scale(X_valid), y_valid))
        for seed in range(5)
    ]
    assert np.median([roc_auc_score(y_test, model.predict_proba(scale(X_test))[:, 1]) for model in models]) >= 0.98


def test_it_works_in_a_pipeline_a_grid_search_and_clone():
    X, y = quadrants(0, 600)
    labels = np.where(y, "click", "none")
    pipeline = make_pipeline(StandardScaler(), LocalClassifier(l1=0.1, l21=0.1))
    search = GridSearchCV(pipeline, {"localclassifier__regions": [1, 4]}, cv=2, scoring="roc_auc").fit(X, labels)
    assert search.best_params_ == {"localclassifier__regions": 4}
    assert (search.predict(X) == labels).mean() > 0.95
    np.testing.assert_array_equal(
        clone(search.best_estimator_).fit(X, labels).predict_proba(X), search.predict_proba(X)
    )


@pytest.mark.parametrize(
    ("settings", "y", "weights", "cause"),
    [
        ({"regions": 65}, [0, 1], None, "regions"),
        ({"l1": -1}, [0, 1], None, "l1"),
        ({}, [1, 1], None, "1 class"),
        ({}, [0, 1], [1, -1], "negative"),
        ({}, [0, 1], [1, 0], "all zero"),
    ],
)
def test_bad_input_names_its_cause(settings, y, weights, cause):
    with pytest.raises(InputError, match=cause):
        LocalClassifier(**settings).fit([[0.0], [1.0]], y, weights)


def weights_are_not_repeats(estimator):
    """Under fixed penalties they are, but those checks ask for more digits than a float32 sum has."""
    reason = "learnt penalties ignore the scale of the weights" if estimator.l1 is None else "gradients are float32"
    return {f"check_sample_weight_equivalence_on_{kind}_data": reason for kind in ("dense", "sparse")}


@parametrize_with_checks([LocalClassifier(), LocalClassifier(3, l1=1)], expected_failed_checks=weights_are_not_repeats)
def test_scikit_learns_own_checks(estimator, check):
    check(estimator)


def test_under_fixed_penalties_a_weight_is_as_many_repeats():
    random = np.random.default_rng(0)
    X, repeats = random.normal(size=(200, 5)), random.integers(4, size=200)
    y = X[:, 0] * X[:, 1] + random.normal(size=200) > 0
    weighted = LocalClassifier(3, l1=1).fit(X, y, sample_weight=repeats)
    repeated = LocalClassifier(3, l1=1).fit(X.repeat(repeats, axis=0), y.repeat(repeats))
    np.testing.assert_allclose(weighted.predict_proba(X), repeated.predict_proba(X), atol=1e-3)
