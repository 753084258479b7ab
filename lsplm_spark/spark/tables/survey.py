"""The first of a training run's two reads: one job over the narrow columns."""

import pickle
from collections.abc import Iterator, Sequence
from functools import partial

import pyarrow as pa
from pyspark.sql import Column, DataFrame
from pyspark.sql import types as T

from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.merging import total
from lsplm_spark.features.survey import Survey, survey_batch
from lsplm_spark.spark.names import find

_FEWEST_TASKS = 64  # each task sends the driver a survey, so a table of very many files is read by fewer


def survey(frame: DataFrame, roles: dict[str, Column], numeric: Sequence[str] = ()) -> Survey:
    """`roles` gives the columns that `survey_batch` names."""
    columns = [column.alias(role) for role, column in roles.items()]
    for place, name in enumerate(numeric):
        column = find(frame, name)
        columns.append(
            (column if _type_of(frame, name) == T.StringType() else column.cast("double")).alias(f"c{place}")
        )
    narrow = frame.select(columns).coalesce(max(2 * frame.sparkSession.sparkContext.defaultParallelism, _FEWEST_TASKS))
    parts = narrow.mapInArrow(partial(_survey_partition, list(numeric)), "survey binary").collect()
    return total(pickle.loads(part.survey) for part in parts) or Survey()


def _type_of(frame: DataFrame, name: str) -> T.DataType:
    return frame.schema[match_names([name], frame.columns)[name]].dataType


def _survey_partition(numeric: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    if found := total(survey_batch(numeric, batch) for batch in batches):
        yield pa.RecordBatch.from_pydict({"survey": [pickle.dumps(found)]})
