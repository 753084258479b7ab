"""What each feature column holds, by its type and, where that leaves doubt, by its values."""

import logging
import re
from collections.abc import Collection
from dataclasses import dataclass

import pyarrow as pa
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.core.layout import Role
from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Numbers, Survey
from lsplm_spark.spark.names import find

log = logging.getLogger(__name__)

ID_NAME = re.compile(r"(?i:(^|[\W_])(ids?|key|code|zip|sku|hash)$|(user|item|ad|movie|site|u)id$)|[a-z]I[dD]$")
_MAY_HOLD_NUMBERS = T.NumericType, T.StringType, T.BooleanType, T.NullType
_IDS = T.StringType, T.NumericType, T.BooleanType, T.DateType, T.NullType
_SAMPLE = 200  # rows that tell whether an array is a vector


@dataclass(frozen=True)
class Hints:
    """What is known of the columns beside their types."""

    is_text: bool = False  # whether they come from CSV or JSON, and so have no types of their own
    ids: Collection[str] = ()  # as `data.ids` lists them
    earlier_ids: Collection[str] = ()  # those that the live model reads as ids


def columns_to_survey(frame: DataFrame, spec: FeatureSpec, hints: Hints) -> list[str]:
    """Those that may need bin edges or a scale."""

    def may(name: str, kind: T.DataType) -> bool:
        if name in spec.binned + spec.continuous:
            return isinstance(kind, _MAY_HOLD_NUMBERS)
        return is_fractional(kind) or (hints.is_text and kind == T.StringType() and name not in spec.split)

    return [name for name, kind in _types(frame, spec).items() if may(name, kind)]


def plan_columns(frame: DataFrame, spec: FeatureSpec, survey: Survey, hints: Hints) -> Encoder:
    """Bins and scales are still to be measured."""
    if hints.is_text:
        match_names(hints.ids, spec.inputs, "the features, but data.ids lists it")
    ids, columns = [name for name in spec.inputs if name.lower() in map(str.lower, hints.ids)], []
    for name, kind in _types(frame, spec).items():
        size, numbers = 0 if name in ids else _vector_size(frame, name, kind, hints), survey.numbers.get(name)
        is_measure = name not in ids and _is_measure(name, kind, numbers, spec, hints)
        read_as = _kind(name, kind, spec, is_measure, size)
        whole = read_as is Kind.CATEGORY and (numbers.are_whole if numbers else isinstance(kind, T.NumericType))
        common, role, separator = name in spec.common, spec.role_of(name), spec.split.get(name)
        columns.append(Column(name, read_as, common, role, separator, size=size, whole_numbers=whole))
    derived = [(Kind.CROSS, " & ".join(names), names) for names in spec.crosses]
    derived += [(Kind.OVERLAP, f"{own} in {common}", [common, own]) for common, own in spec.overlaps]
    for read_as, name, sources in derived:
        roles = {spec.role_of(source) for source in sources}
        role = roles.pop() if len(roles) == 1 else Role.BOTH
        columns.append(Column(name, read_as, set(sources) <= set(spec.common), role, sources=tuple(sources)))
    names = [column.name for column in columns]
    if repeated := [name for name in names if names.count(name) > 1]:
        raise InputError(f'The feature column "{repeated[0]}" arises twice. Remove the repeated cross or overlap.')
    return Encoder(tuple(columns))


def is_fractional(kind: T.DataType) -> bool:
    """Spark reads unsigned 64-bit integers, and warehouses write integers, as decimals with no fraction."""
    return isinstance(kind, T.FractionalType) and getattr(kind, "scale", 1) > 0


def _types(frame: DataFrame, spec: FeatureSpec) -> dict[str, T.DataType]:
    return {name: frame.schema[found].dataType for name, found in match_names(spec.inputs, frame.columns).items()}


def _is_measure(name: str, kind: T.DataType, numbers: Numbers | None, spec: FeatureSpec, hints: Hints) -> bool:
    """Whether a column is to be binned unasked. A null turns a data frame's integer ids into 7.0."""
    if numbers is None or name in spec.binned + spec.continuous:
        return False
    if not (is_fractional(kind) or numbers.are_decimals(name)):
        return False
    if numbers.are_whole and (ID_NAME.search(name) or name in hints.earlier_ids or numbers.are_spelt_both_ways):
        log.info(
            'Column "%s" holds only whole numbers, and is read as ids. To cut it into bins, list it as binned.', name
        )
        return False
    if not is_fractional(kind):
        log.info('Column "%s" holds decimal numbers, and is cut into bins.', name)
    return True


def _vector_size(frame: DataFrame, name: str, kind: T.DataType, hints: Hints) -> int:
    """0 for what is no vector. An array of floats is one, unless they are whole numbers in arrays of many lengths."""
    column = find(frame, name)
    if isinstance(kind, VectorUDT):
        first = frame.select(column).where(column.isNotNull()).first()
        return len(first[0]) if first else 0
    if not isinstance(kind, T.ArrayType):
        return 0
    if not (is_fractional(kind.elementType) or (hints.is_text and kind.elementType == T.StringType())):
        return 0
    rows = [row[0] for row in frame.where(F.size(column) > 0).select(column.cast("array<string>")).take(_SAMPLE)]
    numbers = Numbers.of(pa.array(rows, pa.list_(pa.string())).flatten(), name)
    is_ragged = len(set(map(len, rows))) > 1
    if (
        numbers.stray
        or not numbers.decimals
        or (is_ragged and hints.is_text)
        or (numbers.are_whole and (is_ragged or ID_NAME.search(name)))
    ):
        return 0
    return len(rows[0])


def _kind(name: str, kind: T.DataType, spec: FeatureSpec, is_measure: bool, size: int) -> Kind:
    if is_measure or name in spec.binned + spec.continuous:
        if not isinstance(kind, _MAY_HOLD_NUMBERS):
            raise InputError(f'Column "{name}" holds {kind.simpleString()}, not numbers. Convert it first.')
        return Kind.CONTINUOUS if name in spec.continuous else Kind.BINNED
    if size or isinstance(kind, VectorUDT):
        return Kind.VECTOR
    if name in spec.split or isinstance(kind, T.ArrayType):
        return Kind.LIST
    if isinstance(kind, T.MapType):
        return Kind.MAP
    if isinstance(kind, _IDS):
        return Kind.CATEGORY
    raise InputError(
        f'Column "{name}" holds {kind.simpleString()}, which gives no features. Derive text, a number, an array '
        "or a map from it first, such as a timestamp's hour."
    )
