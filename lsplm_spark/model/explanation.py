"""Why one row got its score."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import SessionBlock, SparseRows
from lsplm_spark.model.artifact import Artifact


@dataclass(frozen=True)
class Explanation:
    probability: float
    region_shares: list[float]  # the gate
    region_probabilities: list[float]
    features: list[tuple[str, float]]  # by name, what each adds to the log-odds; largest effect first


def explain(
    model: Artifact, block: SessionBlock, ids: NDArray[np.int64], rows: Iterable[int], top: int
) -> Iterator[Explanation]:
    """Of some rows of a block whose indices point into `ids`."""
    block = block.renumber(model.index.rows_of(ids))
    return (_explain(model, block, row, top) for row in rows)


def _explain(model: Artifact, block: SessionBlock, row: int, top: int) -> Explanation:
    places = (block.common, np.searchsorted(block.offsets, row, "right") - 1), (block.own, row)
    entries = [[array[side.starts[at] : side.starts[at + 1]] for array in side.arrays[1:]] for side, at in places]
    indices, values = map(np.concatenate, zip(*entries, strict=True))
    features, slots = np.unique(indices, return_inverse=True)
    values = np.bincount(slots, values).astype(np.float32)
    # One session that holds the whole row. Impression 0 adds nothing, and each other one cancels a feature.
    whole = SparseRows(np.array([0, len(features)], np.int32), features, values)
    cancelled = SparseRows(np.insert(np.arange(len(features) + 1, dtype=np.int32), 0, 0), features, -values)
    found = model.kernel.predict(SessionBlock(whole, cancelled, np.array([0, len(features) + 1], np.int32)))
    probability = np.clip(found.probability, 1e-15, 1 - 1e-15)
    logits = np.log(probability / (1 - probability))
    effects = logits[0] - logits[1:]
    order = np.argsort(-np.abs(effects), kind="stable")[:top]
    named = [(model.feature_name(features[place]), float(effects[place])) for place in order]
    return Explanation(float(found.probability[0]), found.shares[0].tolist(), found.experts[0].tolist(), named)
