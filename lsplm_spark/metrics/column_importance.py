"""How much the loss rises without a column, and without the crosses and overlaps that are made from it.

The column's part of the logits gives way to its mean, not to zero, since that mean does the work of an intercept.
"""

import numpy as np
from numpy.typing import NDArray
from scipy.sparse import csr_array

from lsplm_spark.core.kernel.blocks import SparseRows
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.metrics.ranking import log_losses
from lsplm_spark.model.artifact import Artifact


def losses_without(model: Artifact, hashed: HashedBlock) -> NDArray[np.float64]:
    """The batch's weight, and then for each column the rise in its summed loss."""
    block = hashed.block
    kernel = model.kernel
    rows = model.index.rows_of(hashed.ids)
    encoder = model.encoder
    weights = block.row_weights.astype(np.float64)

    def loss(logits: NDArray[np.float64]) -> float:
        return float(log_losses(kernel.probabilities(logits), block.clicked) @ weights)

    features = block.features.renumber(np.where(rows >= 0, np.arange(len(rows)), -1).astype(np.int32))
    common, own = (_as_matrix(side, len(rows)) for side in (features.common, features.own))
    values = (common[features.session_of_row()] + own).tocsc()
    whole = kernel.logits(block.features.renumber(rows))
    order = np.argsort(hashed.columns, kind="stable")
    by_column = np.split(order, np.searchsorted(hashed.columns[order], range(1, len(encoder.columns))))
    losses = []
    for places in _with_derived(encoder):
        goes = np.concatenate([by_column[place] for place in set(places)])
        part = values[:, goes] @ kernel.weights[rows[goes]]
        losses.append(loss(whole - part + weights @ part / (weights.sum() or 1)))
    return np.array([weights.sum(), *(np.array(losses) - loss(whole))])


def importance_of(model: Artifact, sums: NDArray[np.float64]) -> dict[str, float]:
    return dict(zip(model.encoder.by_name, (sums[1:] / (sums[0] or 1)).tolist(), strict=True))


def _as_matrix(side: SparseRows, features: int) -> csr_array:
    return csr_array((side.values.astype(np.float64), side.indices, side.starts), (len(side.starts) - 1, features))


def _with_derived(encoder: Encoder) -> list[list[int]]:
    """For each column, its place and those of all that are made from it, which come later."""
    places = {name: [place] for place, name in enumerate(encoder.by_name)}
    for column in reversed(encoder.columns):
        for source in column.sources:
            places[source] += places[column.name]
    return list(places.values())
