"""LS-PLM behind scikit-learn's conventions, for data that fits one machine."""

from dataclasses import replace
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import ArrayLike, NDArray
from scipy import sparse
from sklearn.base import BaseEstimator, ClassifierMixin
from sklearn.utils.multiclass import check_classification_targets
from sklearn.utils.validation import check_array, check_consistent_length, check_is_fitted, validate_data

from lsplm_spark.core.blocks import LabelledBlock, SessionBlock, SparseRows
from lsplm_spark.core.census import Census, Totals
from lsplm_spark.core.fit import fit
from lsplm_spark.core.kernel import Kernel
from lsplm_spark.core.layout import Role
from lsplm_spark.core.objective import evaluate_blocks
from lsplm_spark.core.settings import STEERING_SHARE, Settings
from lsplm_spark.errors import InputError

_DEFAULT = Settings()


class LocalClassifier(ClassifierMixin, BaseEstimator):
    """LS-PLM on an array or a SciPy matrix. The parameters are those of a configuration's `[model]` section.

    None leaves a parameter unnamed, so with no penalty given they are all learnt.

    After `fit`: `gate_` and `experts_` (features, regions), `gate_intercept_` and `experts_intercept_` (regions,),
    `shared_` (features,), `objective_`, `objective_history_`, `stop_reason_` and `n_iter_`.
    """

    penalties: str | None = None
    max_kept: int | None = None  # for a classifier that was pickled before it had these

    def __init__(
        self,
        regions: int = _DEFAULT.regions,
        l1: float | None = None,
        l21: float | None = None,
        l2: float | None = None,
        *,
        shared: bool | None = None,
        shared_l1: float | None = None,
        shared_l2: float | None = None,
        penalties: str | None = None,
        max_kept: int | None = None,
        max_iter: int = _DEFAULT.max_iter,
        patience: int | None = None,
        tolerance: float = _DEFAULT.tolerance,
        seed: int = _DEFAULT.seed,
    ) -> None:
        self.regions, self.l1, self.l21, self.l2 = regions, l1, l21, l2
        self.shared, self.shared_l1, self.shared_l2 = shared, shared_l1, shared_l2
        self.penalties, self.max_kept = penalties, max_kept
        self.max_iter, self.patience, self.tolerance, self.seed = max_iter, patience, tolerance, seed

    def fit(
        self, X: Any, y: ArrayLike, sample_weight: ArrayLike | None = None, validation: tuple | None = None
    ) -> "LocalClassifier":
        """Train. With `validation=(X, y)`, stop early on those rows, and learn the penalties from them."""
        settings = Settings.checked(**self.get_params())
        X, labels = validate_data(self, X, y, accept_sparse="csr", dtype=np.float32)
        check_classification_targets(labels)
        self.classes_ = np.unique(labels)
        if len(self.classes_) != 2:
            raise InputError(f"Only binary classification is supported, and y has {len(self.classes_)} class(es).")
        whole, finish = self._labelled(X, labels, sample_weight), settings.automatic and validation is None
        if not (whole.importance[whole.clicked].any() and whole.importance[~whole.clicked].any()):
            raise InputError("The sample weights of a class are all zero. Give both classes some weight.")
        blocks = [whole]
        if validation is not None:
            held_out = validate_data(self, *validation, reset=False, accept_sparse="csr", dtype=np.float32)
            weights = np.full(len(held_out[1]), _typical_weight(whole) if settings.automatic else 1, np.float32)
            blocks.append(replace(self._labelled(held_out[0], held_out[1], weights), validation=True))
        elif finish:
            held = np.random.default_rng(0).random(len(labels)) < STEERING_SHARE
            parts = (
                self._labelled(X[rows], labels[rows], whole.importance[rows]) for rows in (~held, held) if rows.any()
            )
            blocks = [replace(block, validation=bool(place)) for place, block in enumerate(parts)]
        census = _take_census(whole, blocks, self.n_features_in_, finish)
        blocks = [block.renumber(np.argsort(census.ids).astype(np.int32)) for block in blocks]
        solution = fit(partial(evaluate_blocks, blocks, size=len(census.ids)), census, settings)
        layout = solution.layout
        weights = np.zeros((len(census.ids), layout.width), np.float32)
        weights[census.ids[solution.best.rows]] = solution.best.weights
        self._layout, self._weights = layout, weights
        self.gate_, self.gate_intercept_ = weights[1:, layout.gate], weights[0, layout.gate]
        self.experts_, self.experts_intercept_ = weights[1:, layout.experts], weights[0, layout.experts]
        self.shared_ = weights[1:, layout.shared_term].sum(axis=1)
        self.objective_, self.stop_reason_ = solution.chosen.objective, str(solution.stop_reason)
        self.objective_history_ = np.array([iteration.objective for iteration in solution.iterations])
        self.n_iter_ = solution.iterations[-1].number
        return self

    def predict_proba(self, X: Any) -> NDArray[np.float64]:
        """(rows, 2) probabilities of `classes_`."""
        check_is_fitted(self)
        X = validate_data(self, X, reset=False, accept_sparse="csr", dtype=np.float32)
        probability = Kernel(self._layout, self._weights).predict(_block(X)).probability
        return np.column_stack([1 - probability, probability])

    def predict(self, X: Any) -> NDArray:
        likelier = self.predict_proba(X).argmax(axis=1)
        return self.classes_[likelier]

    def _labelled(self, X: Any, y: NDArray, weight: ArrayLike | None) -> LabelledBlock:
        importance = check_array(np.ones(len(y)) if weight is None else weight, ensure_2d=False, dtype=np.float32)
        check_consistent_length(y, importance)
        if importance.ndim != 1 or importance.min() < 0:
            raise InputError("sample_weight must hold one weight a row, none of them negative.")
        if not np.isin(y, self.classes_).all():
            raise InputError("The validation labels hold a class that the training labels lack.")
        return LabelledBlock(_block(X), y == self.classes_[1], np.ascontiguousarray(importance))

    def __sklearn_tags__(self) -> Any:
        tags = super().__sklearn_tags__()
        tags.input_tags.sparse, tags.classifier_tags.multi_class = True, False
        return tags


def _block(X: Any) -> SessionBlock:
    matrix = sparse.csr_matrix(X)
    if matrix.nnz >= 2**31:
        raise InputError("X has 2**31 or more non-zero entries. Use LSPLMClassifier on Spark.")
    rows = SparseRows(matrix.indptr.astype(np.int32), matrix.indices.astype(np.int32) + 1, matrix.data.copy())
    return SessionBlock.ungrouped(rows)


def _typical_weight(block: LabelledBlock) -> float:
    return float(block.importance[block.clicked & (block.importance > 0)].mean())


def _take_census(whole: LabelledBlock, blocks: list[LabelledBlock], features: int, finish: bool) -> Census:
    """A feature's id is its column of X, counted from 1. For learnt penalties, X counts as one input column."""
    own, size = whole.features.own, features + 1
    ids = np.concatenate([[0], 1 + np.argsort(-np.bincount(own.indices, minlength=size)[1:], kind="stable")])

    def summed(block: LabelledBlock, values: NDArray) -> NDArray[np.float64]:
        rows, importance = block.features.own, block.importance.astype(np.float64)
        sums = np.bincount(rows.indices, np.repeat(importance, np.diff(rows.starts)) * values, size).astype(np.float64)
        sums[0] = importance.sum()
        return sums[ids]

    totals = [Totals(np.zeros(size), np.zeros(size), 0.0)] * 2
    for block in blocks:
        values, clicks = block.features.own.values.astype(np.float64), block.importance[block.clicked]
        totals[block.validation] = Totals(summed(block, values), summed(block, values**2), clicks.sum(dtype=np.float64))
    magnitude = summed(whole, np.abs(own.values)) / np.maximum(summed(whole, own.values != 0), 1e-300)
    magnitude[0] = _typical_weight(whole)
    roles = np.where(ids == 0, Role.INTERCEPT, Role.BOTH).astype(np.int8)
    return Census(ids, roles, (ids > 0).astype(np.int32), magnitude, totals[0], totals[1], 1, finish=finish)
