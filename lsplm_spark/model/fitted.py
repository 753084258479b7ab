"""The models that a solution's weights make."""

from dataclasses import dataclass, replace

import numpy as np
import pyarrow as pa

from lsplm_spark import __version__
from lsplm_spark.core.optimiser.progress import Solution
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.settings import Settings
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.record import LearntPenalties, TrainingRecord


@dataclass(frozen=True)
class Fit:
    settings: Settings
    solution: Solution
    model: Artifact
    baseline: Artifact | None  # logistic regression
    forecast: Artifact | None  # the model before it was finished on the validation rows

    @classmethod
    def of(
        cls, encoder: Encoder, vocabulary: Vocabulary, text: pa.Array | None, settings: Settings, solution: Solution
    ) -> "Fit":
        """`text` holds that of each feature in the vocabulary, where names are to be kept."""
        columns = list(encoder.by_name)
        penalties = [
            LearntPenalties.of(part.best, part.layout, columns, vocabulary.columns) if part else None
            for part in (solution, solution.baseline)
        ]
        record = TrainingRecord(__version__, settings.model_dump(), penalties[0], penalties[1])
        baseline = _model(encoder, vocabulary, None, solution.baseline, record) if solution.baseline else None
        forecast = _model(encoder, vocabulary, text, solution.forecast, record) if solution.forecast else None
        return cls(settings, solution, _model(encoder, vocabulary, text, solution, record), baseline, forecast)

    def unfinished(self) -> "Fit":
        """With the forecast as the model."""
        whole, forecast = self.solution, self.solution.forecast
        assert forecast is not None
        assert self.forecast is not None
        solution = replace(forecast, passes=whole.passes, stop_reason=whole.stop_reason, baseline=whole.baseline)
        return Fit(self.settings, solution, self.forecast, self.baseline, None)


def _model(
    encoder: Encoder, vocabulary: Vocabulary, text: pa.Array | None, solution: Solution, record: TrainingRecord
) -> Artifact:
    best = solution.best
    nonzero = best.weights.any(axis=1) | (best.rows == 0)
    rows = best.rows[nonzero]
    columns = np.maximum(vocabulary.columns[rows] - 1, 0)
    names = pa.nulls(len(rows), pa.string())
    if text is not None:
        features = zip(columns[1:].tolist(), text.take(rows[1:]).to_pylist(), strict=True)
        names = pa.array([None, *(encoder.feature_name(*feature) for feature in features)], pa.string())
    return Artifact(encoder, solution.layout, vocabulary.ids[rows], best.weights[nonzero], columns, names, record)
