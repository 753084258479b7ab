"""Parquet and ORC files whose types differ from day to day, as a data frame library writes them."""

from collections import defaultdict
from functools import reduce
from posixpath import dirname
from urllib.parse import unquote

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.engines.files.faults import clashing_types
from lsplm_spark.engines.spark.columns import TIME_TYPES, analysed, arrow_type, error_when_read, named
from lsplm_spark.engines.spark.parquet_types import is_about_a_type, read_field_by_field, with_timestamps
from lsplm_spark.engines.spark.session import is_connect, where_allowed
from lsplm_spark.errors import InputError

_VALUE = "__lsplm_value"


def read_typed(spark: SparkSession, paths: list[str], kind: str, options: dict[str, str]) -> DataFrame:
    with where_allowed():  # or one such column makes the file unreadable
        spark.conf.set("spark.sql.legacy.parquet.nanosAsLong", "true")
    try:
        return _read_merged(spark, paths, kind, {"mergeschema": "true"} | options)
    except Exception as error:
        if is_connect(spark) or not is_about_a_type(error):
            raise
    files = sorted(spark.read.load(paths, "text", **options).inputFiles())
    base = {"basepath": _root(dirname(unquote(files[0])))} if "=" in files[0] else {}
    return _united(read_field_by_field(spark, files, base | options))


def _read_merged(spark: SparkSession, paths: list[str], kind: str, options: dict[str, str]) -> DataFrame:
    """Files that Spark can merge are read as one. Others are read in groups, which are then given common types."""

    def load(files: list[str], **more: str) -> DataFrame | None:
        try:
            frame = analysed(spark.read.load(files, kind, **options | more))
        except Exception as error:
            if "CANNOT_MERGE" in str(error) or "Failed merging schema" in str(error):
                return None
            raise
        return with_timestamps(frame) if kind == "parquet" else frame

    if (whole := load(paths)) is not None:
        return whole
    folders: defaultdict[str, list[str]] = defaultdict(list)
    for uri in sorted(spark.read.load(paths, kind, **options | {"mergeschema": "false"}).inputFiles()):
        folders[dirname(unquote(uri))].append(unquote(uri))
    base = {"basepath": options.get("basepath", _root(min(folders)))}
    parts = dict[str, DataFrame | None]()
    for folder, files in folders.items():
        together = load(files, **base)
        parts |= {folder: together} if together is not None else {file: load([file], **base) for file in files}
    return _united({place: frame for place, frame in parts.items() if frame is not None})


def _root(folder: str) -> str:
    while "=" in folder.rpartition("/")[2]:
        folder = folder.rpartition("/")[0]
    return folder


def _united(parts: dict[str, DataFrame]) -> DataFrame:
    kinds: defaultdict[str, dict[str, T.DataType]] = defaultdict(dict)
    for place, frame in parts.items():
        for field in frame.schema:
            kinds[field.name.lower()][place] = field.dataType
    for name, by_place in kinds.items():
        if len({kind.simpleString() for kind in by_place.values()}) > 1:
            values = {place: parts[place].select(named(name).alias(_VALUE)).dropna() for place in by_place}
            filled = {place: frame for place, frame in values.items() if not frame.isEmpty()}
            try:
                kind = _common_type(name, filled) if filled else T.StringType()
                failure = None
            except InputError as error:
                kind = T.StringType()
                failure = error_when_read(error)
            for place in by_place:
                spelt = next(column for column in parts[place].columns if column.lower() == name)
                value = _without_nan(parts[place], spelt) if place in filled else F.lit(None)
                parts[place] = parts[place].withColumn(spelt, (value if failure is None else failure).cast(kind))
    return reduce(lambda first, second: first.unionByName(second, allowMissingColumns=True), parts.values())


def _without_nan(frame: DataFrame, name: str) -> Column:
    """NaN is no integer."""
    is_float = isinstance(frame.schema[name].dataType, T.FloatType | T.DoubleType)
    return F.when(~F.isnan(named(name)), named(name)) if is_float else named(name)


def _common_type(name: str, values: dict[str, DataFrame]) -> T.DataType:
    """Whole numbers stay integers, and so ids, although a null made them floating-point on some day."""
    kinds = {place: frame.schema[0].dataType for place, frame in values.items()}
    distinct = list({kind.simpleString(): kind for kind in kinds.values()}.values())
    if len(distinct) == 1:
        return distinct[0]
    if all(isinstance(kind, TIME_TYPES) for kind in distinct):
        return T.TimestampType()
    if all(isinstance(kind, T.ArrayType) for kind in distinct):
        elements = {place: frame.select(F.explode(_VALUE).alias(_VALUE)).dropna() for place, frame in values.items()}
        filled = {place: frame for place, frame in elements.items() if not frame.isEmpty()}
        return T.ArrayType(_common_type(name, filled) if filled else T.StringType())
    decimals = [kind for kind in distinct if not isinstance(kind, T.IntegralType)]
    if decimals and all(isinstance(kind, T.DecimalType) and kind.scale == 0 for kind in decimals):
        return T.DecimalType(38, 0)
    others = [values[place] for place, kind in kinds.items() if not isinstance(kind, T.IntegralType)]
    if len(others) < len(kinds) and all(map(_is_whole, others)):
        return T.LongType()
    if all(isinstance(kind, T.NumericType) for kind in distinct):
        return T.DoubleType()
    raise clashing_types(name, {place: arrow_type(kind) for place, kind in kinds.items()})


def _is_whole(values: DataFrame) -> bool:
    kind = values.schema[0].dataType
    value = F.col(_VALUE)
    if isinstance(kind, T.StringType):
        return values.where(~value.rlike(r"^(0|-?[1-9]\d{0,17})$")).isEmpty()
    return isinstance(kind, T.NumericType) and values.where((value % 1 != 0) | (F.abs(value) >= 2**53)).isEmpty()
