"""Models of formats 1 and 2, which learnt each spelling of a value as an id of its own."""

from collections.abc import Collection
from dataclasses import replace

import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.features.column import Column, Form, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.values.hashing import chain

_FLAGS = ("false", "true"), ("False", "True"), ("FALSE", "TRUE"), ("0", "1")


def with_id_rules(encoder: Encoder, whole_numbers: Collection[str], weights: pa.Table) -> Encoder:
    """Their columns take text as it is, so scores stay. One that knows only a yes and a no takes any spelling."""

    def migrated(column: Column) -> Column:
        if not column.holds_ids:
            return column
        if column.kind is Kind.CATEGORY and (flag := _flag_of(column, weights)):
            return replace(column, form=Form.WHOLE, flag=flag)
        return replace(column, form=Form.WHOLE if column.name in whole_numbers else Form.TEXT, verbatim=True)

    return Encoder(tuple(map(migrated, encoder.columns)))


def _flag_of(column: Column, weights: pa.Table) -> tuple[str, ...]:
    ids = weights["id"].filter(pc.equal(weights["column"], column.name))
    known = set(ids[:4].to_pylist()) - {chain(column.name, "missing")}
    fitting = (flag for flag in _FLAGS if known <= {chain(column.name, column.hashed_as, text) for text in flag})
    return next(fitting, ()) if known else ()
