"""Test-split quality beside LightGBM and ridge logistic regression. Our figures are medians of five seeds."""

import argparse
import tomllib
from pathlib import Path

import lightgbm
import numpy as np
from pyspark.sql import SparkSession
from real_data import Problem, adult, load, ranklens
from scipy import sparse
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss
from standard_log import next_day, show, standard_config

from lsplm_spark.core.blocks import SessionBlock
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.spark.launch import start_spark


def as_matrix(block: SessionBlock, width: int) -> sparse.csr_matrix:
    common, own = (
        sparse.csr_matrix(side.arrays[::-1], (len(side.starts) - 1, width)) for side in (block.common, block.own)
    )
    return own + common[np.repeat(np.arange(common.shape[0]), np.diff(block.offsets))]


def peers(problem: Problem) -> None:
    """On the very same features and rows, with their settings chosen on the same validation rows."""
    ids = problem.data.vocabulary.census.ids
    (X, y), (X_valid, y_valid) = (
        (
            sparse.vstack([as_matrix(block.features, len(ids)) for block in part]),
            np.concatenate([block.clicked for block in part]),
        )
        for part in ([block for block in problem.blocks if block.validation == role] for role in (False, True))
    )
    encoded = problem.encode_test()
    X_test = as_matrix(encoded.block.renumber(FeatureIndex(ids).rows_of(encoded.ids)), len(ids))
    ridges = [LogisticRegression(C=1 / l2, max_iter=300).fit(X, y) for l2 in (1, 3, 10, 20, 40)]
    stopping = {"eval_X": X_valid, "eval_y": y_valid, "callbacks": [lightgbm.early_stopping(30, verbose=False)]}
    trees = [
        lightgbm.LGBMClassifier(
            n_estimators=1500, learning_rate=0.08, num_leaves=leaves, colsample_bytree=0.3, verbose=-1
        ).fit(X, y, **stopping)
        for leaves in (15, 63)
    ]
    for name, models in (("  ridge logistic regression", ridges), ("  LightGBM", trees)):
        best = min(models, key=lambda model: log_loss(y_valid, model.predict_proba(X_valid)))
        show(name, problem.quality(best.predict_proba(X_test)[:, 1]))


def on_ranklens(spark: SparkSession) -> None:
    tuned = tomllib.loads((Path(__file__).parent / "tuned.toml").read_text())
    for name in ("ranklens", "ranklens-rich"):
        problem = ranklens(spark, name)
        show(f"{name}, as configured", problem.median_of(5))
        show(f"{name}, tuned", problem.median_of(5, **tuned[name]))
        peers(problem)


def on_adult(spark: SparkSession) -> None:
    problem = adult(spark)
    show("Adult, default settings", problem.median_of(5))
    peers(problem)


def on_synthetic(spark: SparkSession) -> None:
    problem = load(spark, standard_config(), next_day())
    truth = problem.quality(problem.test["truth"].to_numpy())
    fits = [
        problem.fit(regions=1, l1=l1, l21=0, l2=l2)
        for l1, l2 in ((3, 0), (10, 0), (30, 0), (0, 100), (0, 300), (3, 30))
    ]
    linear = problem.judge(min(fits, key=lambda fit: fit.solution.chosen.validation_logloss))
    ours = problem.median_of(5)
    for name, figures in (
        ("True probabilities", truth),
        ("Tuned logistic regression", linear),
        ("Default settings", ours),
    ):
        show(name, figures)
    print(f"Gap closed: {(linear['log loss'] - ours['log loss']) / (linear['log loss'] - truth['log loss']):.1%}")
    sampled = load(spark, standard_config(keep_negatives=0.1), next_day()).median_of(5)
    show("10% of negatives", sampled | {"against all rows": sampled["predicted/observed"] / ours["predicted/observed"]})


PARTS = {"ranklens": on_ranklens, "adult": on_adult, "synthetic": on_synthetic}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=list(PARTS), default=list(PARTS))
    for part in parser.parse_args().only:
        PARTS[part](start_spark())
