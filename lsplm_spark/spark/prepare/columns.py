"""From a feature specification and a table to an encoder: each column's kind, bin edges and scale."""

import math
from dataclasses import replace

import numpy as np
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, Window
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.core.layout import Role
from lsplm_spark.errors import InputError
from lsplm_spark.features.bins import bin_edges
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.names import as_double, named

_SAMPLED_VALUES = 4096  # distinct values a column from which its bins are cut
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


def measure_columns(training: DataFrame, planned: Encoder, bins: int) -> Encoder:
    """Fill in bin edges, scales and vector sizes. The result does not depend on partitioning."""
    measured = {
        **_edges(training, [column for column in planned.columns if column.kind is Kind.BINNED], bins),
        **_scales(training, [column for column in planned.columns if column.kind is Kind.CONTINUOUS]),
        **{column.name: _sized(training, column) for column in planned.columns if column.kind is Kind.VECTOR},
    }
    return Encoder(tuple(measured.get(column.name, column) for column in planned.columns))


def have_same_plan(first: Encoder, second: Encoder) -> bool:
    """Whether they differ in no more than what was measured, and in order."""

    def plan(encoder: Encoder) -> set[Column]:
        return {replace(column, edges=(), mean=0.0, scale=1.0, size=0) for column in encoder.columns}

    return plan(first) == plan(second)


def _kind(name: str, kind: T.DataType, spec: FeatureSpec) -> Kind:
    if name in spec.binned or name in spec.continuous:
        if not isinstance(kind, T.NumericType | T.StringType | T.BooleanType | T.NullType):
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


def _finite_values(frame: DataFrame, columns: list[Column]) -> DataFrame:
    """(place, value): each finite number, with its column's place in `columns`."""
    raw = frame.select([named(column.name).alias(f"c{place}") for place, column in enumerate(columns)])
    stacked = raw.select(F.posexplode(F.array([as_double(name) for name in raw.columns])).alias("place", "value"))
    return stacked.where(F.abs("value") < math.inf)


def _edges(frame: DataFrame, columns: list[Column], bins: int) -> dict[str, Column]:
    """Quantiles from a priority sample of the distinct values, drawn by their hashes.

    Frequent values are always in it, with their exact counts. Spark's own quantiles vary from run to run.
    """
    if not columns:
        return {}
    counted = _finite_values(frame, columns).groupBy("place", "value").agg(F.count("*").alias("rows"))
    priority = F.col("rows") / ((F.pmod(F.xxhash64("value"), F.lit(2**52)) + 1) / 2**52)
    rank = F.row_number().over(Window.partitionBy("place").orderBy(F.desc("priority"), "value"))
    ranked = counted.withColumn("priority", priority).withColumn("rank", rank)
    sample = np.array(ranked.where(F.col("rank") <= _SAMPLED_VALUES + 1).collect(), float).reshape(-1, 5)
    measured = {}
    for place, column in enumerate(columns):
        own = sample[sample[:, 0] == place]
        _, values, rows, priorities, ranks = own[np.argsort(own[:, 1])].T
        kept = ranks <= _SAMPLED_VALUES
        counts = np.maximum(rows[kept], priorities[~kept].sum())  # each stands for those that it displaced
        measured[column.name] = replace(column, edges=bin_edges(values[kept], counts, bins))
    return measured


def _scales(frame: DataFrame, columns: list[Column]) -> dict[str, Column]:
    if not columns:
        return {}
    moments = _finite_values(frame, columns).groupBy("place").agg(F.min("value"), F.avg("value"), F.stddev_pop("value"))
    measured = {}
    for place, lowest, mean, deviation in moments.collect():
        if not math.isfinite(deviation):
            raise InputError(f'Column "{columns[place].name}" is too large to standardise. List it under binned.')
        # Rounded, because the last digits depend on the order in which Spark adds.
        scale = float(f"{deviation:.6g}") or 1.0
        centre = round(mean, 6 - math.floor(math.log10(scale))) if deviation else lowest
        measured[columns[place].name] = replace(columns[place], mean=centre, scale=scale)
    return measured


def _sized(frame: DataFrame, column: Column) -> Column:
    first = frame.select(named(column.name)).where(named(column.name).isNotNull()).first()
    return replace(column, size=len(first[0])) if first else column
