"""One pass over validation rows for the report: missing and unseen values by column, and the gate's mean shares."""

from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark.sql import DataFrame

from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.assessment import Health
from lsplm_spark.spark.evaluate.scoring import encode_batch, select_inputs
from lsplm_spark.spark.names import SESSION


def check_health(frame: DataFrame, model: Artifact, seen: NDArray[np.int64]) -> Health:
    narrow, sources = select_inputs(frame, model.encoder, [SESSION])
    sums = narrow.mapInArrow(
        partial(_count, model, seen, sources), "counts array<double>, gate array<double>"
    ).collect()
    values, missing, unseen = np.sum([row.counts for row in sums], axis=0).reshape(3, -1)
    gate = np.sum([row.gate for row in sums], axis=0)
    missing, unseen = (
        dict(zip(model.encoder.by_name, (part / np.maximum(values, 1)).tolist(), strict=True))
        for part in (missing, unseen)
    )
    return Health(missing, unseen, (gate / gate.sum()).tolist())


def _count(
    model: Artifact, seen: NDArray[np.int64], sources: dict[str, str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    index, columns = FeatureIndex(seen), len(model.encoder.columns)
    counts, gate = np.zeros((3, columns)), np.zeros(model.layout.regions)
    for batch in batches:
        encoded = encode_batch(model.encoder, batch, sources, SESSION)
        block, rows = encoded.block, np.ones(len(encoded.ids))
        rows[block.common.indices] = np.repeat(np.diff(block.offsets), np.diff(block.common.starts))
        missing = encoded.text.is_null().to_numpy(zero_copy_only=False)
        unseen = (index.rows_of(encoded.ids) < 0) & ~missing
        counts += [np.bincount(encoded.columns, rows * chosen, columns) for chosen in (True, missing, unseen)]
        gate += model.predict(encoded).shares.sum(axis=0)
    yield pa.RecordBatch.from_pydict({"counts": [counts.ravel()], "gate": [gate]})
