"""Scoring without Spark or Java."""

from collections.abc import Mapping
from os import PathLike
from pathlib import Path
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.pieces import in_pieces
from lsplm_spark.features.records import arrays_of, sliceable
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.explanation import Explanation, explain
from lsplm_spark.model.location import LocalLocation
from lsplm_spark.model.store import open_model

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
        artifact = open_model(LocalLocation(Path(path)))[1]
        scorer = cls(artifact if use_position else artifact.without_position())
        scorer.score([dict.fromkeys(scorer.columns)])
        return scorer

    @property
    def columns(self) -> list[str]:
        """The columns that a row must have. None is a missing value."""
        return [column.name for column in self._model.encoder.inputs]

    def score(self, rows: Any) -> NDArray[np.float64]:
        """Click probabilities of a list of dicts, a pandas or Polars frame, or an Arrow table."""
        encoder, rows, scores = self._model.encoder, sliceable(rows), [np.empty(0)]
        for first in range(0, len(rows), _BATCH):
            arrays = arrays_of(getattr(rows, "iloc", rows)[first : first + _BATCH], encoder)
            for piece in in_pieces(encoder, arrays):
                part = {name: values[piece] for name, values in arrays.items()}
                scores.append(self._predict(part, np.arange(piece.stop - piece.start + 1, dtype=np.int32)))
        return np.concatenate(scores)

    def score_session(self, common: Mapping[str, Any], candidates: Any) -> NDArray[np.float64]:
        """The same for the candidates of one session, whose common columns are computed once."""
        if not len(candidates := sliceable(candidates)):
            return np.empty(0)
        shared, own, scores = arrays_of([common], self._common), arrays_of(candidates, self._own), []
        for piece in in_pieces(self._model.encoder, shared | own, len(candidates)):
            part = own if piece == slice(0, len(candidates)) else {name: values[piece] for name, values in own.items()}
            scores.append(self._predict(shared | part, np.array([0, piece.stop - piece.start], np.int32)))
        return np.concatenate(scores)

    def explain(self, row: Mapping[str, Any], top: int = 10) -> Explanation:
        """A feature's effect is the fall in the log-odds when that feature alone is taken out of the row."""
        encoder = self._model.encoder
        encoded = encoder.encode(arrays_of([row], encoder), np.arange(2, dtype=np.int32))
        return explain(self._model, encoded.block, encoded.ids, 0, top)

    def _predict(self, arrays: Mapping[str, pa.Array], offsets: NDArray[np.int32]) -> NDArray[np.float64]:
        encoded = self._model.encoder.encode(arrays, offsets)
        return self._model.predict(encoded.block, encoded.ids).probability
