"""CSV and JSON Lines. Every value is read as text, so ids keep their spelling and no type is guessed."""

import logging
import re
from contextlib import ExitStack

from pyspark import StorageLevel
from pyspark.sql import DataFrame, DataFrameReader
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.spark.names import named

log = logging.getLogger(__name__)

_MALFORMED = "__lsplm_malformed"
_UNNAMED = r"_c\d+"  # what Spark calls a column without a name
CSV_OPTIONS = {"escape": '"', "ignoreLeadingWhiteSpace": True, "ignoreTrailingWhiteSpace": True}
JSON_OPTIONS = {"primitivesAsString": True}
_CSV_HINT = (
    "Its fields do not match the {count} columns. Check data.options.sep and data.columns; for line breaks inside "
    "quotes set data.options.multiLine = true; or set data.skip_malformed = true."
)
_JSON_HINT = (
    "Give each line one JSON object; for an array of them set data.options.multiLine = true; "
    "or set data.skip_malformed = true."
)


def read_text(
    reader: DataFrameReader,
    paths: list[str],
    is_csv: bool,
    columns: list[str],
    skip_malformed: bool,
    cleanup: ExitStack | None,
) -> DataFrame:
    reader = reader.options(mode="PERMISSIVE", columnNameOfCorruptRecord=_MALFORMED)
    if is_csv:
        fields = [T.StructField(name, T.StringType()) for name in columns] or _header(reader, paths)
    else:
        fields = _infer(reader, paths)
    frame = reader.schema(T.StructType([*fields, T.StructField(_MALFORMED, T.StringType())])).load(paths)
    # Or a line with too few fields passes unnoticed whenever the missing ones are not asked for.
    frame.sparkSession.conf.set("spark.sql.csv.parser.columnPruning.enabled", "false")
    record = F.to_json(F.struct([named(name) for name in frame.columns if name != _MALFORMED]))
    empty = F.coalesce(*(F.when(named(field.name).isNotNull(), False) for field in fields), F.lit(True))
    blank = empty & F.coalesce(F.col(_MALFORMED).rlike(r'^[\s,;|"]*$'), F.lit(True))
    malformed, garbled = F.col(_MALFORMED).isNotNull() & ~blank, F.instr(record, "\ufffd") > 0
    marked = frame.withColumn("__lsplm_file", F.input_file_name())
    if cleanup:
        cleanup.callback(marked.persist(StorageLevel.DISK_ONLY).unpersist)
    count, example, undecodable = marked.agg(
        F.count(F.when(malformed, 1)),
        F.min(F.when(malformed, F.struct("__lsplm_file", F.substring(_MALFORMED, 1, 200)))),
        F.min(F.when(garbled, F.col("__lsplm_file"))),
    ).collect()[0]
    if undecodable:
        raise InputError(f"{undecodable} is not UTF-8 text. Save it as UTF-8, or set data.options.encoding.")
    if count and not skip_malformed:
        hint = _CSV_HINT.format(count=len(fields)) if is_csv else _JSON_HINT
        raise InputError(f"{example[0]} has a malformed line ({count:,} in all): {example[1]!r}. {hint}")
    if count:
        log.warning("Skipped %s malformed lines, such as %r in %s.", f"{count:,}", example[1], example[0])
    return marked.where(F.col(_MALFORMED).isNull() & ~blank).drop(_MALFORMED, "__lsplm_file")


def _infer(reader: DataFrameReader, paths: list[str]) -> list[T.StructField]:
    """A JSON object inside a row is a map."""
    as_map = T.MapType(T.StringType(), T.StringType())
    found = [(field.name, field.dataType) for field in reader.load(paths).schema if field.name != _MALFORMED]
    fields = [T.StructField(name, as_map if isinstance(kind, T.StructType) else kind) for name, kind in found]
    if not fields:
        raise InputError(
            f"{paths[0]} has no rows that can be read. It is empty, or not UTF-8 text with one row a line. "
            "For a JSON array, set data.options.multiLine = true."
        )
    return fields


def _header(reader: DataFrameReader, paths: list[str]) -> list[T.StructField]:
    """Where the whole header lands in the first field, the reader is switched to the separator that it holds."""
    fields = _infer(reader, paths)
    others = [separator for separator in ",;\t|" if fields[0].name.count(separator) >= len(fields)]
    if len(others) == 1:
        fields = _infer(reader.option("sep", others[0]), paths)
    _check_names([field.name for field in fields], paths[0])
    _check_same_header(reader.option("header", False).load(paths))
    reader.option("header", True)
    return fields


def _check_names(names: list[str], path: str) -> None:
    if any("\ufffd" in name or "\0" in name for name in names):
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8, or set data.options.encoding.")
    if len([name for name in names if not re.fullmatch(_UNNAMED, name)]) <= 1 and (
        len(names) > 1 or re.search(r"[\s,;|=]", names[0])
    ):
        raise InputError(
            f"{path}: the first line, {names[0][:100]!r}, is no header. Set the separator in data.options.sep, "
            "remove any title above the header, or name the columns in data.columns."
        )


def _check_same_header(lines: DataFrame) -> None:
    """Spark reads every file's columns by place. Its own check refuses a header with an unnamed column."""
    if len(lines.inputFiles()) < 2:
        return
    cells = [F.coalesce(F.lower(name), F.lit("")) for name in lines.columns if re.fullmatch(_UNNAMED, name)]
    lines = lines.select(F.input_file_name().alias("file"), F.concat_ws(",", *cells).alias("line"))
    file, header = lines.head(1)[0]
    found = lines.groupBy("file").agg(F.max(F.col("line") == header).alias("found"))
    if other := found.where(~F.col("found")).first():
        raise InputError(f"{other.file} has another header than {file}. Give all files the same columns in one order.")
