"""From a feature specification and a table to an encoder: each column's kind, bin edges and scale."""

from dataclasses import replace

import numpy as np
from numpy.typing import NDArray
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import types as T

from lsplm_spark.core.layout import Role
from lsplm_spark.errors import InputError
from lsplm_spark.features.bins import bin_edges
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Survey
from lsplm_spark.spark.names import named
from lsplm_spark.spark.tables.survey import MAY_HOLD_NUMBERS

_IDS = T.StringType, T.IntegralType, T.BooleanType, T.DateType, T.NullType


def plan_columns(frame: DataFrame, spec: FeatureSpec) -> Encoder:
    """The columns as the schema alone gives them. Bins and scales are still to be measured."""
    types = {field.name: field.dataType for field in frame.schema}
    columns = [
        Column(name, _kind(name, types[name], spec), name in spec.common, spec.role_of(name), spec.split.get(name))
        for name in spec.inputs
    ]
    derived = [(Kind.CROSS, " & ".join(names), names) for names in spec.crosses]
    derived += [(Kind.OVERLAP, f"{own} in {common}", [common, own]) for common, own in spec.overlaps]
    for kind, name, sources in derived:
        roles = {spec.role_of(source) for source in sources}
        role = roles.pop() if len(roles) == 1 else Role.BOTH
        columns.append(Column(name, kind, set(sources) <= set(spec.common), role, sources=tuple(sources)))
    names = [column.name for column in columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'The feature column "{repeated[0]}" arises twice. Remove the repeated cross or overlap.')
    return Encoder(tuple(columns))


def measure_columns(frame: DataFrame, planned: Encoder, survey: Survey, bins: int) -> Encoder:
    """Fill in bin edges, scales and vector sizes. The result does not depend on partitioning."""

    def measured(column: Column) -> Column:
        if column.kind is Kind.VECTOR:
            first = frame.select(named(column.name)).where(named(column.name).isNotNull()).first()
            return replace(column, size=len(first[0])) if first else column
        if column.kind not in (Kind.BINNED, Kind.CONTINUOUS):
            return column
        histogram = survey.numbers[column.name].histogram
        values, counts = histogram.values, histogram.totals[:, 0]
        if column.kind is Kind.BINNED:
            return replace(column, edges=bin_edges(values, counts, bins))
        return _standardised(column, values, counts) if len(values) else column

    return Encoder(tuple(map(measured, planned.columns)))


def have_same_plan(first: Encoder, second: Encoder) -> bool:
    """Whether they differ in no more than what was measured, and in order."""

    def plan(encoder: Encoder) -> set[Column]:
        return {replace(column, edges=(), mean=0.0, scale=1.0, size=0) for column in encoder.columns}

    return plan(first) == plan(second)


def _kind(name: str, kind: T.DataType, spec: FeatureSpec) -> Kind:
    if name in spec.binned or name in spec.continuous:
        if not isinstance(kind, MAY_HOLD_NUMBERS):
            raise InputError(f'Column "{name}" holds {kind.simpleString()}, not numbers. Convert it first.')
        return Kind.BINNED if name in spec.binned else Kind.CONTINUOUS
    if name in spec.split or isinstance(kind, T.ArrayType):
        return Kind.LIST
    if isinstance(kind, T.MapType):
        return Kind.MAP
    if isinstance(kind, VectorUDT):
        return Kind.VECTOR
    if isinstance(kind, T.FractionalType):
        return Kind.BINNED
    if isinstance(kind, _IDS):
        return Kind.CATEGORY
    raise InputError(
        f'Column "{name}" holds {kind.simpleString()}, which gives no features. Derive text, a number, an array '
        "or a map from it first, such as a timestamp's hour."
    )


def _standardised(column: Column, values: NDArray[np.float64], counts: NDArray[np.float64]) -> Column:
    with np.errstate(over="ignore", invalid="ignore"):
        mean = values[0] + np.average(values - values[0], weights=counts)
        deviation = np.sqrt(np.average((values - mean) ** 2, weights=counts))
    if not np.isfinite(deviation):
        raise InputError(f'Column "{column.name}" is too large to standardise. List it under binned.')
    return replace(column, mean=float(mean), scale=float(deviation) or 1.0)
