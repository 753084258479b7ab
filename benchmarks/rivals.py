"""Other models on the very same features and rows, with their settings chosen on the same validation rows."""

import subprocess
import sys
import tempfile
from pathlib import Path

import lightgbm
import numpy as np
from real_data import Problem
from scipy import sparse
from scipy.special import expit
from sklearn.linear_model import LogisticRegression
from sklearn.metrics import log_loss

from lsplm_spark.core.kernel.blocks import SessionBlock
from lsplm_spark.features.index import FeatureIndex

Rows = tuple[sparse.csr_matrix, np.ndarray]


def as_matrix(block: SessionBlock, width: int) -> sparse.csr_matrix:
    common, own = (
        sparse.csr_matrix(side.arrays[::-1], (len(side.starts) - 1, width)) for side in (block.common, block.own)
    )
    return own + common[np.repeat(np.arange(common.shape[0]), np.diff(block.offsets))]


class Rivals:
    """Each method returns its best model's test scores."""

    def __init__(self, problem: Problem) -> None:
        vocabulary, blocks = problem.data.selection.vocabulary, [block for part in problem.partitions for block in part]
        self.training, self.validation = (
            (
                sparse.vstack([as_matrix(block.features, len(vocabulary.ids)) for block in part]),
                np.concatenate([block.clicked for block in part]),
            )
            for part in ([block for block in blocks if block.validation == role] for role in (False, True))
        )
        test = problem.test.block.features.renumber(FeatureIndex(vocabulary.ids).rows_of(problem.test.ids))
        self.test = as_matrix(test, len(vocabulary.ids))
        self.is_common = np.array([False, *(column.common for column in problem.data.encoder.columns)])[
            vocabulary.columns
        ]

    def _best(self, models: list) -> np.ndarray:
        X, y = self.validation
        return min(models, key=lambda model: log_loss(y, model.predict_proba(X))).predict_proba(self.test)[:, 1]

    def ridge(self) -> np.ndarray:
        return self._best(
            [LogisticRegression(C=1 / l2, max_iter=300).fit(*self.training) for l2 in (0.3, 1, 3, 10, 20, 40)]
        )

    def lightgbm(self) -> np.ndarray:
        X, y = self.validation
        stopping = {"eval_X": X, "eval_y": y, "callbacks": [lightgbm.early_stopping(30, verbose=False)]}
        settings = {"n_estimators": 1500, "learning_rate": 0.08, "colsample_bytree": 0.3, "verbose": -1, "n_jobs": 1}
        return self._best(
            [lightgbm.LGBMClassifier(num_leaves=n, **settings).fit(*self.training, **stopping) for n in (15, 63)]
        )

    def vowpal_wabbit(self) -> np.ndarray:
        """Linear, with all pairs of a common and an own feature, and with low-rank pairs; each after 1 to 3 passes."""
        found = []
        with tempfile.TemporaryDirectory() as folder:
            X, y = self.training
            order = np.random.default_rng(0).permutation(len(y))
            self._write(Path(folder, "train"), X[order], y[order])
            self._write(Path(folder, "held"), sparse.vstack([self.validation[0], self.test]), None)
            pairs, low_rank = ("-q", "co"), ("--lrq", "co8")
            for terms in ((), pairs, low_rank) if self.is_common.any() else ((), ("-q", "oo"), ("--lrq", "oo8")):
                is_wide = bool(terms) and X.nnz > 30 * X.shape[0]  # thousands of pairs a row want the smaller rate
                for rate in ("0.1",) if is_wide else ("0.1", "0.4"):
                    learning = (
                        "--loss_function=logistic",
                        "-b22",
                        "-l",
                        rate,
                        *terms,
                        f"--passes={2 if is_wide else 3}",
                        "--holdout_off",
                    )
                    vw(folder, "-d", "train", "-c", "-f", "model", "--save_per_pass", *learning)
                    for model in ("model.1", "model.2", "model"):
                        if Path(folder, model).exists():
                            vw(folder, "-d", "held", "-c", "-t", "-i", model, "-p", "scores")
                            found.append(np.split(expit(np.loadtxt(Path(folder, "scores"))), [len(self.validation[1])]))
        return min(found, key=lambda scores: log_loss(self.validation[1], scores[0]))[1]

    def _write(self, file: Path, X: sparse.csr_matrix, y: np.ndarray | None) -> None:
        def features(side: sparse.csr_matrix) -> list[str]:
            terms = [
                str(i) if v == 1 else f"{i}:{v:.3g}"
                for i, v in zip(side.indices.tolist(), side.data.tolist(), strict=True)
            ]
            return [" ".join(terms[start:stop]) for start, stop in zip(side.indptr[:-1], side.indptr[1:], strict=True)]

        labels = np.where(y, "1", "-1") if y is not None else [""] * X.shape[0]
        common, own = (features(X.tocsr()[:, chosen]) for chosen in (self.is_common, ~self.is_common))
        file.write_text("".join(f"{label} |c {c} |o {o}\n" for label, c, o in zip(labels, common, own, strict=True)))


def vw(folder: str | Path, *arguments: str) -> None:
    subprocess.run([sys.executable, "-m", "vowpalwabbit", "--quiet", *arguments], cwd=folder, check=True)
