"""Scoring without Spark or Java."""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.artifact import Artifact
from lsplm_spark.core.blocks import SessionBlock, SparseRows
from lsplm_spark.features.encoder import Encoded, Encoder
from lsplm_spark.features.records import arrays_of, slice_of
from lsplm_spark.location import LocalLocation
from lsplm_spark.store import find_model

_BATCH = 10_000


@dataclass(frozen=True)
class Explanation:
    probability: float
    region_shares: list[float]  # the gate
    region_probabilities: list[float]
    features: list[tuple[str, float]]  # by name, what each adds to the log-odds; largest effect first


class Scorer:
    """A model that scores raw rows. It never changes, so threads can share it."""

    def __init__(self, artifact: Artifact) -> None:
        self._model = artifact
        self._common, self._own = (
            Encoder(tuple(column for column in artifact.encoder.inputs if column.common == common))
            for common in (True, False)
        )

    @classmethod
    def load(cls, path: str | PathLike[str], use_position: bool = True) -> "Scorer":
        """Load a store's live version, or one version's folder. Compilation happens here, not in a request."""
        artifact = Artifact.load(find_model(LocalLocation(Path(path))))
        scorer = cls(artifact if use_position else artifact.without_position())
        scorer.score([dict.fromkeys(scorer.columns)])
        return scorer

    @property
    def columns(self) -> list[str]:
        """The columns that a row must have. None is a missing value."""
        return [column.name for column in self._model.encoder.inputs]

    def score(self, rows: Any) -> NDArray[np.float64]:
        """Click probabilities of a list of dicts, a pandas frame or an Arrow table."""
        batches = (slice_of(rows, first, _BATCH) for first in range(0, len(rows), _BATCH))
        return np.concatenate(
            [np.empty(0), *(self._model.predict(self._encode(batch)).probability for batch in batches)]
        )

    def score_session(self, common: Mapping[str, Any], candidates: Any) -> NDArray[np.float64]:
        """The same for the candidates of one session, whose common columns are computed once."""
        if not len(candidates):
            return np.empty(0)
        arrays = arrays_of([common], self._common) | arrays_of(candidates, self._own)
        offsets = np.array([0, len(candidates)], np.int32)
        return self._model.predict(self._model.encoder.encode(arrays, offsets)).probability

    def explain(self, row: Mapping[str, Any], top: int = 10) -> Explanation:
        """A feature's effect is the fall in the log-odds when that feature alone is taken out of the row."""
        model, encoded = self._model, self._encode([row])
        block = encoded.block.renumber(model.index.rows_of(encoded.ids))
        features, slots = np.unique(np.concatenate([block.common.indices, block.own.indices]), return_inverse=True)
        values = np.bincount(slots, np.concatenate([block.common.values, block.own.values])).astype(np.float32)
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

    def _encode(self, rows: Sequence[Mapping[str, Any]] | pa.Table) -> Encoded:
        encoder = self._model.encoder
        return encoder.encode(arrays_of(rows, encoder), np.arange(len(rows) + 1, dtype=np.int32))
