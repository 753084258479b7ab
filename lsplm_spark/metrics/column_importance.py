"""How much the loss rises without a column, and without the crosses and overlaps that are made from it.

The column's part of the logits gives way to its mean, not to zero, since that mean does the work of an intercept.
"""

import numpy as np
from numpy.typing import NDArray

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

    whole = kernel.logits(block.features.renumber(rows))
    losses = []
    for column in encoder.columns:
        goes = np.array([_is_made_from(encoder, other, column.name) for other in encoder.by_name])
        part = kernel.logits(block.features.renumber(np.where(goes[hashed.columns], rows, np.int32(-1))))
        losses.append(loss(whole - part + weights @ part / (weights.sum() or 1)))
    return np.array([weights.sum(), *(np.array(losses) - loss(whole))])


def importance_of(model: Artifact, sums: NDArray[np.float64]) -> dict[str, float]:
    return dict(zip(model.encoder.by_name, (sums[1:] / (sums[0] or 1)).tolist(), strict=True))


def _is_made_from(encoder: Encoder, name: str, source: str) -> bool:
    return name == source or any(_is_made_from(encoder, each, source) for each in encoder.by_name[name].sources)
