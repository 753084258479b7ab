"""On a synthetic log whose truth is linear: default settings against ridge with the best of its penalties."""

import sys
from pathlib import Path

from sklearn.linear_model import LogisticRegression

from lsplm_spark import LocalClassifier

sys.path.append(str(Path(__file__).parent.parent))
from tests.core.test_learnt_penalties import one_hot_log, true_loss

SPREADS = 0.5, 0.5, 0.5  # one for all columns, which is the case that ridge is made for

if __name__ == "__main__":
    X_test, _, truth = one_hot_log(99, 100_000, SPREADS)
    for rows in (5_000, 500_000):
        for seed in range(3):
            X, y, _ = one_hot_log(seed, rows, SPREADS)
            ridges = (LogisticRegression(C=1 / l2, max_iter=500).fit(X, y) for l2 in (1, 2, 4, 8))
            best = min(true_loss(truth, ridge.predict_proba(X_test)[:, 1]) for ridge in ridges)
            ours = true_loss(truth, LocalClassifier(seed=seed).fit(X, y).predict_proba(X_test)[:, 1])
            print(f"{rows:,} rows, draw {seed}: {ours:.5f} against {best:.5f}, {ours / best - 1:+.3%}", flush=True)
