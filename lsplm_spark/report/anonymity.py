"""A report gets uploaded and mailed, so it names no value that could point to a person."""

from collections.abc import Iterable, Sequence
from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.model.artifact import Artifact

_MOST_VALUES = 100  # that a column may have for the report to name them


def anonymised(model: Artifact, values: Sequence[int], personal: Iterable[str | None]) -> Artifact:
    """A copy in which some columns' features go by the column's name alone.

    These are the columns with many distinct `values`, the `personal` ones, and all that are made from either.
    """
    encoder = model.encoder
    personal = {name.strip().lower() for name in personal if name}
    hidden = set[str]()
    for column, count in zip(encoder.columns, values, strict=False):  # a derived column comes after its sources
        has_many = count > _MOST_VALUES and not column.levels  # each of those bins holds many rows
        if has_many or column.name.strip().lower() in personal or hidden & set(column.sources):
            hidden.add(column.name)
    is_hidden = np.array([name in hidden for name in encoder.by_name])[model.columns]
    columns = pa.array(list(encoder.by_name), pa.string()).take(model.columns)
    return replace(model, names=pc.if_else(is_hidden, columns, model.names))
