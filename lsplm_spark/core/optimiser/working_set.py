"""Which rows the solver works on: those that are not zero, and those that most want to leave zero."""

from collections.abc import Callable
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.layout import Layout, Role, Rows, Weights
from lsplm_spark.core.optimiser.penalty import FREE, Penalty
from lsplm_spark.core.optimiser.strengths import SHARED, Strengths
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.packing import Packed, Packing

ALWAYS_WIDE = 50_000  # features that may use the regions in any case: those of which the rows say most
_TELLING = 1.0  # so may any whose curvature is this many times its L2 there
MIN_NEWCOMERS = 50_000  # a review admits this many rows, or doubles the set if that is more
_CHUNK = 2**16  # rows looked at together, to bound the temporary arrays


@dataclass(frozen=True)
class Admission:
    """The test for leaving zero, for the executors to apply."""

    penalty: Penalty  # with a kind for each row of the vocabulary, or beyond it for each column, from 1
    most: int
    beyond_vocabulary: bool


def may_be_wide(vocabulary: Vocabulary, layout: Layout, strengths: Strengths | None) -> NDArray[np.bool_]:
    """(all rows,) those that can have more than a linear weight. A learnt L2 leaves the others next to none."""
    is_free = np.isin(vocabulary.roles, FREE)
    if layout.regions == 1:
        return is_free
    has_use = vocabulary.roles != Role.LINEAR
    if strengths is None or len(is_free) <= ALWAYS_WIDE:
        return has_use | (not layout.has_linear_term)
    l2 = strengths.l2[:, :SHARED].min(axis=1)[vocabulary.columns]
    curvature_per_l2 = has_use * vocabulary.linear_curvature / l2
    is_wide = is_free | (curvature_per_l2 >= _TELLING)
    is_wide[np.argsort(-curvature_per_l2, kind="stable")[:ALWAYS_WIDE]] = True
    return is_wide


def urge_to_leave_zero(gradient: Weights, penalty: Penalty) -> NDArray[np.float32]:
    """Each row's largest entry of `D`, were its weights zero."""
    urge = np.empty(len(gradient), np.float32)
    for first in range(0, len(gradient), _CHUNK):
        chunk = np.arange(first, min(first + _CHUNK, len(gradient)), dtype=np.int32)
        part = np.ascontiguousarray(gradient[first : first + _CHUNK])
        urge[chunk] = np.abs(penalty.on(chunk).steepest_descent(np.zeros_like(part), part)).max(axis=1)
    return urge


def is_review_due(iteration: int, after_sgd: bool) -> bool:
    """Reviews need the gradient of all rows. They come often at first, while the set changes fastest."""
    return iteration % 10 == 0 or (iteration in (2, 5) and not after_sgd)


def is_full_review_due(iteration: int, after_sgd: bool) -> bool:
    """Of a partial vocabulary's reviews, those at 10, 30, 70 and so on look at all features, which costs ten passes.

    Rare features tell little until the frequent ones have their weights, as they do after the epochs.
    """
    return iteration % 10 == 0 and (iteration // 10 + 1).bit_count() == 1 and (iteration > 0 or after_sgd)


def choose_rows(rows: Rows, weights: Weights, gradient: Weights, penalty: Penalty) -> Rows:
    """The next working set, given the present one's weights and the gradient and penalty of all rows.

    It holds the row with the largest entry of `D`, so a point that is stationary on it is so in all weights reviewed.
    """
    urge = urge_to_leave_zero(gradient, penalty)
    staying = rows[weights.any(axis=1) | (rows == 0)]
    urge[staying] = 0
    wanting = np.flatnonzero(urge)
    newcomers = wanting[np.argsort(-urge[wanting], kind="stable")[: max(MIN_NEWCOMERS, len(staying))]]
    return np.sort(np.concatenate([staying, newcomers])).astype(np.int32)


def carry_over(weights: Weights, rows: Rows, new_rows: Rows) -> Weights:
    """The same weights on another set of rows. Rows outside it are dropped."""
    if rows is new_rows:
        return weights
    _, source, target = np.intersect1d(rows, new_rows, assume_unique=True, return_indices=True)
    moved = np.zeros((len(new_rows), weights.shape[1]), weights.dtype)
    moved[target] = weights[source]
    return moved


def mover(rows: Rows, packing: Packing, new_rows: Rows, new_packing: Packing) -> Callable[[Packed], Packed]:
    """`carry_over` for many packed matrices."""
    places = np.arange(1, packing.height * packing.layout.width + 1, dtype=np.int32).reshape(packing.height, -1)
    sources = new_packing.pack(carry_over(packing.unpack(places), rows, new_rows))
    return lambda packed: np.append(np.float32(0), packed).take(sources)
