"""Scoring without Spark or Java."""

from collections.abc import Mapping, Sequence
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.features.encoder import Encoded, Encoder
from lsplm_spark.features.records import arrays_of, slice_of
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.explanation import Explanation, explain
from lsplm_spark.model.location import LocalLocation
from lsplm_spark.model.store import find_model

_BATCH = 10_000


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
        return np.concatenate([np.empty(0), *(self._predict(self._encode(batch)) for batch in batches)])

    def score_session(self, common: Mapping[str, Any], candidates: Any) -> NDArray[np.float64]:
        """The same for the candidates of one session, whose common columns are computed once."""
        if not len(candidates):
            return np.empty(0)
        arrays = arrays_of([common], self._common) | arrays_of(candidates, self._own)
        offsets = np.array([0, len(candidates)], np.int32)
        return self._predict(self._model.encoder.encode(arrays, offsets))

    def explain(self, row: Mapping[str, Any], top: int = 10) -> Explanation:
        """A feature's effect is the fall in the log-odds when that feature alone is taken out of the row."""
        encoded = self._encode([row])
        return explain(self._model, encoded.block, encoded.ids, 0, top)

    def _predict(self, encoded: Encoded) -> NDArray[np.float64]:
        return self._model.predict(encoded.block, encoded.ids).probability

    def _encode(self, rows: Sequence[Mapping[str, Any]] | pa.Table) -> Encoded:
        encoder = self._model.encoder
        return encoder.encode(arrays_of(rows, encoder), np.arange(len(rows) + 1, dtype=np.int32))
