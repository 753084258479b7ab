"""CSV and JSON Lines. Every value is read as text, so ids keep their spelling and no type is guessed."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from functools import partial

from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.engines.files import decimal_commas, faults
from lsplm_spark.engines.files.csv_layout import OPENS_A_QUOTE, CsvLayout
from lsplm_spark.engines.files.encodings import encoding_of, first_lines, is_wide
from lsplm_spark.engines.interface import Files
from lsplm_spark.engines.spark.columns import error_when_read, named, with_file
from lsplm_spark.engines.spark.session import where_allowed
from lsplm_spark.engines.spark.storage import first_bytes
from lsplm_spark.errors import InputError

_MALFORMED, _FILE = "__lsplm_malformed", "__lsplm_file"
_PERMISSIVE = {"mode": "PERMISSIVE", "columnnameofcorruptrecord": _MALFORMED}
_CSV = {"escape": '"', "ignoreleadingwhitespace": "true", "ignoretrailingwhitespace": "true"}
_IN_JAVA = {f"cp{page}": f"MS{page}" for page in (874, 932, 949, 950)}  # Python means Microsoft's pages, Java IBM's


@dataclass(frozen=True)
class TextRows:
    frame: DataFrame
    lines: int  # that became rows
    malformed: int


def read_text(spark: SparkSession, source: Files, given: dict[str, str], cleanup: ExitStack | None) -> TextRows:
    """`given` holds the reader's options."""
    read = _read_json if source.format == "json" else _read_csv
    return read(spark, source, _with_encoding(spark, given) | _PERMISSIVE, cleanup)


def _read_json(spark: SparkSession, source: Files, options: dict[str, str], cleanup: ExitStack | None) -> TextRows:
    options = {"primitivesasstring": "true"} | options
    if is_wide(source.reading.reader_options) and not {"multiline", "linesep"} & set(options):
        raise InputError(
            f"Spark cannot read JSON lines in {options['encoding'].upper()}. Save {source.address} as UTF-8."
        )
    _check_lines(spark.read.load(source.paths, "text", **options), source, has_quotes=False)
    fields = _infer(spark.read.format("json").options(**options), source.paths)
    return _sound(_load(spark, source.paths, "json", fields, options, cleanup), source, None)


def _read_csv(spark: SparkSession, source: Files, options: dict[str, str], cleanup: ExitStack | None) -> TextRows:
    options = _CSV | options
    reading = source.reading
    lines = spark.read.load(source.paths, "text", **options)
    has_quotes = not {"quote", "multiline"} & set(options) and options["escape"] == '"'
    # Spark finds the ends of lines by their byte, unless it reads a file whole.
    if spans_lines := is_wide(reading.reader_options) or _check_lines(lines, source, has_quotes):
        options["multiline"] = "true"
    files = sorted(lines.inputFiles())
    head = partial(first_bytes, spark)
    layout = CsvLayout.of(source, files, head)
    options |= {"sep": layout.separator, "header": str(not reading.is_headless)}
    with where_allowed():  # or a line with too few fields passes unnoticed whenever the missing ones are not asked for
        spark.conf.set("spark.sql.csv.parser.columnPruning.enabled", "false")
    fields = [T.StructField(name, T.StringType()) for name in layout.names]
    rows = _load(spark, source.paths, "csv", fields, options, cleanup).where(~_is_heading(layout))
    if spans_lines:
        _check_no_row_is_swallowed(rows, layout.names, layout.separator)
    found = _sound(rows, source, len(fields))
    start = first_lines(head, files[-1], reading.reader_options) if files else ""
    numeric = [name for name in layout.names if not reading.holds_lists(name)]
    if not (numeric and decimal_commas.may_have_decimal_commas(start, layout.separator)):
        return found
    return TextRows(_with_decimal_points(found.frame, numeric, layout.separator), found.lines, found.malformed)


def _with_encoding(spark: SparkSession, options: dict[str, str]) -> dict[str, str]:
    """The options with which Spark reads the encoding that they name."""
    if not {"encoding", "charset"} & set(options):
        return options
    with where_allowed():  # or Spark 4 takes seven encodings only
        spark.conf.set("spark.sql.legacy.javaCharsets", "true")
    name = encoding_of(options)
    in_java = _IN_JAVA.get(name) or re.sub(r"-sig$|-(?=[lb]e$)|(?<=^mac)-", "", name)
    return {key: value for key, value in options.items() if key != "charset"} | {"encoding": in_java}


def _load(
    spark: SparkSession,
    paths: list[str],
    format: str,
    fields: list[T.StructField],
    options: dict[str, str],
    cleanup: ExitStack | None,
) -> DataFrame:
    """The lines that are not blank, with their file, and with their text where they are malformed."""
    schema = T.StructType([*fields, T.StructField(_MALFORMED, T.StringType())])
    rows = with_file(spark.read.load(paths, format, schema, **options), _FILE)
    if cleanup:
        cleanup.callback(rows.persist(StorageLevel.DISK_ONLY).unpersist)
    empty = F.coalesce(*(named(field.name).cast("string") for field in fields)).isNull()
    blank = empty & F.coalesce(F.col(_MALFORMED).rlike(r'^[\s,;|"]*$'), F.lit(True))
    return rows.where(~blank)


def _check_lines(lines: DataFrame, source: Files, has_quotes: bool) -> bool:
    """Whether a quoted field goes on past the end of its line. Spark would put U+FFFD for bad bytes in silence."""
    line = F.col("value")
    is_utf8 = encoding_of(source.reading.reader_options) == "utf-8"
    garbled = (F.regexp_replace(line, "\ufffd", "\ufffd").cast("binary") != line.cast("binary")) & F.lit(is_utf8)
    quotes = F.length(line) - F.length(F.translate(line, '"', ""))
    is_comment = line.startswith(mark) if (mark := source.reading.reader_options.get("comment")) else F.lit(False)
    odd = F.lit(has_quotes) & line.contains('"') & ~is_comment & (quotes % 2 == 1)
    opens = odd & line.rlike(OPENS_A_QUOTE)
    unusual = with_file(lines, _FILE).where(garbled | odd).groupBy(_FILE)
    files = sorted(unusual.agg(F.max(garbled), F.count(F.when(odd, 1)), F.max(F.when(opens, line))).collect())
    for file, is_garbled, odd_lines, opening in files:
        if is_garbled:
            raise faults.not_text(file, "utf-8")
        if opening and odd_lines % 2 and not source.reading.skip_malformed:
            raise faults.unclosed_quote(file, opening)
    return any(opening and odd_lines % 2 == 0 for *_, odd_lines, opening in files)


def _is_heading(layout: CsvLayout) -> Column:
    if not layout.headings:
        return F.lit(False)
    cells = list(map(named, layout.names))
    starts_alike = F.coalesce(*cells, F.lit("")).isin([row[0] for row in layout.headings])
    return starts_alike & F.concat_ws("\x1f", *cells).isin(["\x1f".join(row) for row in layout.headings])


def _check_no_row_is_swallowed(rows: DataFrame, names: list[str], separator: str) -> None:
    """Two stray quotes look like one long field."""
    mark = f"\\Q{separator}\\E"
    cell = rf"(?:(?!{mark})[^\n])*+"
    holds_a_row = rf"\n(?:{cell}{mark}){{{len(names) - 1}}}{cell}\n"
    field = F.coalesce(*(F.when(named(name).rlike(holds_a_row), named(name)) for name in names))
    if found := rows.where(field.isNotNull()).select(_FILE, field).first():
        raise faults.swallowed_rows(*found)


def _sound(rows: DataFrame, source: Files, columns: int | None) -> TextRows:
    """Malformed lines are an error, unless they are to be skipped."""
    example = F.when(F.col(_MALFORMED).isNotNull(), F.struct(_FILE, F.substring(_MALFORMED, 1, 200)))
    lines, malformed, first = rows.agg(F.count("*"), F.count(_MALFORMED), F.min(example)).collect()[0]
    if malformed:
        faults.refuse_or_skip_malformed(malformed, first[0], first[1], columns, source.reading.skip_malformed)
    return TextRows(rows.where(F.col(_MALFORMED).isNull()).drop(_MALFORMED, _FILE), lines - malformed, malformed)


def _with_decimal_points(rows: DataFrame, names: list[str], separator: str) -> DataFrame:
    def facts_of(text: Column) -> Column:
        every = (F.every(text.rlike(pattern)).alias(fact) for fact, pattern in decimal_commas.OF_EVERY.items())
        some = (F.some(text.rlike(pattern)).alias(fact) for fact, pattern in decimal_commas.OF_SOME.items())
        return F.struct(*every, *some)

    def with_point(text: Column) -> Column:
        rewritten = F.translate(text, f",{decimal_commas.THOUSANDS}", ".")
        return F.when(text.rlike(decimal_commas.EUROPEAN), rewritten).otherwise(text)

    (found,) = rows.agg(*(facts_of(named(name)) for name in names)).collect()
    facts = {name: each.asDict() for name, each in zip(names, found, strict=True)}
    marks = decimal_commas.DecimalMarks.of(facts, separator)
    rows = rows.withColumns({name: error_when_read(error) for name, error in marks.unclear.items()})
    return rows.withColumns({name: with_point(named(name)) for name in marks.european})


def _infer(reader: DataFrameReader, paths: list[str]) -> list[T.StructField]:
    """A JSON object of plain values inside a row is a map."""
    as_map = T.MapType(T.StringType(), T.StringType())

    def is_flat(kind: T.DataType) -> bool:
        return isinstance(kind, T.StructType) and all(field.dataType == T.StringType() for field in kind)

    found = [(field.name, field.dataType) for field in reader.load(paths).schema if field.name != _MALFORMED]
    fields = [T.StructField(name, as_map if is_flat(kind) else kind) for name, kind in found]
    if not fields:
        raise InputError(
            f"{paths[0]} has no rows that can be read. It is empty, or not UTF-8 text with one row a line. "
            "For a JSON array, set data.options.multiLine = true."
        )
    return fields
