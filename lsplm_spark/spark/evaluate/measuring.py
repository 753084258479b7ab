"""Stored models on a labelled frame."""

import pickle
from collections.abc import Iterator
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.packing import hash_batch
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.features.working_columns import LABEL, SESSION, USER, WEIGHT
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.evaluation import RECORD, Evaluation
from lsplm_spark.model.folds import FOLDS
from lsplm_spark.spark.evaluate.metrics import add_up
from lsplm_spark.spark.names import by_place, find, hash_of, named, with_fields

MAX_SEGMENTS = 1000
_SEGMENT, _FOLD = "__lsplm_segment", "__lsplm_fold"


def measure(
    frame: DataFrame, model: Artifact, rival: Artifact | None, by: str | None
) -> tuple[Evaluation, dict[int, str | None]]:
    """Of a frame with the models' inputs, LABEL, WEIGHT, SESSION and USER. Also returns the segments' values."""
    models = {"score": model} | ({"rival": rival} if rival else {})
    frame = with_fields(frame, [by, *(column.name for each in models.values() for column in each.encoder.inputs)])
    inputs = dict.fromkeys(
        name for each in models.values() for name in each.encoder.input_names(frame.columns).values()
    )
    value = (find(frame, by) if by else F.lit(None)).cast("string")
    segments = dict(map(tuple, frame.select(F.xxhash64(value), value).distinct().take(MAX_SEGMENTS + 1))) if by else {}
    if len(segments) > MAX_SEGMENTS:
        raise InputError(f'"{by}" has more than {MAX_SEGMENTS:,} values. Choose a coarser column for --by.')
    fold = F.pmod(F.coalesce(hash_of(F.col(SESSION)), F.xxhash64(F.monotonically_increasing_id())), F.lit(FOLDS))
    keys = [*(hash_of(F.col(name)).alias(name) for name in (SESSION, USER)), F.xxhash64(value).alias(_SEGMENT)]
    narrow = frame.select(*map(named, inputs), LABEL, WEIGHT, *keys, fold.alias(_FOLD))
    scored = by_place(narrow).mapInArrow(partial(_score_batches, models, narrow.columns), "scored binary")
    summarise = partial(Evaluation.of, list(models), bool(by))
    return add_up(scored.rdd, lambda rows: ((None, pickle.loads(row[0])) for row in rows), summarise), segments


def _score_batches(
    models: dict[str, Artifact], names: list[str], batches: Iterator[pa.RecordBatch]
) -> Iterator[pa.RecordBatch]:
    for batch in (each.rename_columns(names) for each in batches if len(each)):
        rows = np.zeros(len(batch), RECORD)
        for score, model in models.items():
            pieces = batch_pieces(model.encoder, batch, model.encoder.input_names(names))
            hashed = (hash_batch(model.encoder, piece)[0] for piece in pieces)
            rows[score] = np.concatenate([model.predict(each.block.features, each.ids).probability for each in hashed])
        sources = {"group": _FOLD, "segment": _SEGMENT, "clicked": LABEL, "weight": WEIGHT}
        for field, name in sources.items():
            rows[field] = np.array(batch[name])
        rows["session"], rows["has_session"] = (
            np.array(batch[SESSION].fill_null(0)),
            np.array(batch[SESSION].is_valid()),
        )
        users = rows[np.array(batch[USER].is_valid())]
        users["group"], users["by_user"] = np.array(batch[USER].drop_null()), True
        yield pa.RecordBatch.from_pydict({"scored": [pickle.dumps(np.concatenate([rows, users]))]})
