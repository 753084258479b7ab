"""Levelling a model that was trained on sampled negatives.

Their weights keep the loss unbiased, but a model fits a heavy row more closely than the rows that it stands for, and
so predicts too many clicks on those. On all rows, kept or not, the two errors cancel, so all rows give the true level.
"""

from collections.abc import Iterator
from dataclasses import replace
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame

from lsplm_spark.model.artifact import Artifact
from lsplm_spark.spark.evaluate.scoring import encode_batch, select_inputs
from lsplm_spark.spark.names import LABEL, SESSION, WEIGHT

_SHIFTS = np.linspace(-2, 1, 13)  # of the experts' logits


def levelled(model: Artifact, frame: DataFrame) -> Artifact:
    """The model with its experts' intercepts shifted alike, so that it predicts the frame's number of clicks."""
    narrow, sources = select_inputs(frame, model.encoder, [SESSION, LABEL, WEIGHT])
    sums = narrow.mapInArrow(partial(_count_clicks, model, sources), "observed double, predicted array<double>")
    observed, predicted = (np.log(np.sum(part, axis=0)) for part in zip(*sums.collect(), strict=True))
    weights = model.weights.copy()
    weights[0, model.layout.experts] += np.interp(observed, predicted, _SHIFTS)
    return replace(model, weights=weights)


def _count_clicks(
    model: Artifact, sources: dict[str, str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    observed, predicted = 0.0, np.zeros(len(_SHIFTS))
    for batch in batches:
        found, weight = model.predict(encode_batch(model.encoder, batch, sources, SESSION)), np.array(batch[WEIGHT])
        seen = found.probability / np.einsum("ij,ij->i", found.shares, found.experts)  # the position's factor
        parts = (weight * seen)[:, None] * found.shares * found.experts
        observed += weight[np.array(batch[LABEL])].sum()
        predicted += [(parts / (found.experts + (1 - found.experts) * np.exp(-shift))).sum() for shift in _SHIFTS]
    yield pa.RecordBatch.from_pydict({"observed": [observed], "predicted": [predicted]})
