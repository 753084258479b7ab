"""CSV and JSON Lines. Every value is read as text, so ids keep their spelling and no type is guessed."""

import logging
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark import StorageLevel
from pyspark.sql import Column, DataFrame, DataFrameReader, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.spark.names import named
from lsplm_spark.spark.tables.decimal_commas import may_have_decimal_commas, with_decimal_points
from lsplm_spark.spark.tables.encodings import encoding_of, first_lines, is_wide, not_text, with_encoding
from lsplm_spark.spark.tables.header import Header, shape_of
from lsplm_spark.spark.tables.settings import Reading

log = logging.getLogger(__name__)

_MALFORMED, _FILE = "__lsplm_malformed", "__lsplm_file"
_CSV = {"escape": '"', "ignoreleadingwhitespace": "true", "ignoretrailingwhitespace": "true"}
_DEFAULTS = {"csv": _CSV, "tsv": _CSV, "json": {"primitivesasstring": "true"}}
TEXT_FORMATS = set(_DEFAULTS)
_CSV_HINT = "Its fields do not match the {count} columns. Check data.options.sep and data.columns,"
_JSON_HINT = "Give each line one JSON object; for an array of them set data.options.multiLine = true;"


@dataclass(frozen=True)
class TextRows:
    frame: DataFrame
    lines: int  # that became rows
    malformed: int


def read_text(
    spark: SparkSession, paths: list[str], kind: str, reading: Reading, given: dict[str, str], cleanup: ExitStack | None
) -> TextRows:
    """`given` holds the reader's options, in lower case."""
    options = _DEFAULTS[kind] | given | {"mode": "PERMISSIVE", "columnnameofcorruptrecord": _MALFORMED}
    if kind == "tsv" and "delimiter" not in options:
        options.setdefault("sep", "\t")
    lines = spark.read.load(paths, "text", **options)
    options = with_encoding(spark, options)
    # Spark finds the ends of lines by their byte, unless it reads a file whole.
    is_csv = kind != "json"
    if not is_csv and is_wide(options) and not {"multiline", "linesep"} & set(options):
        raise InputError(f"Spark cannot read JSON lines in {options['encoding'].upper()}. Save {paths[0]} as UTF-8.")
    if spans_lines := (is_csv and is_wide(options)) or _check_lines(lines, options, is_csv, reading.skip_malformed):
        options["multiline"] = "true"
    heading = F.lit(False)
    if kind == "json":
        fields = _infer(spark.read.format("json").options(**options), paths)
    else:
        files, names = sorted(lines.inputFiles()), reading.columns
        if reading.is_headless:
            options["sep"], names = _without_header(spark, files, options, reading, paths[0])
        elif not names:
            headers = _read_headers(spark, files, options, paths[0])
            options |= {"header": "true", "sep": headers[0].separator}
            names, heading = headers[0].names, _is_heading(headers)
        fields = [T.StructField(name, T.StringType()) for name in names]
    schema = T.StructType([*fields, T.StructField(_MALFORMED, T.StringType())])
    # Or a line with too few fields passes unnoticed whenever the missing ones are not asked for.
    spark.conf.set("spark.sql.csv.parser.columnPruning.enabled", "false")
    rows = spark.read.load(paths, "json" if kind == "json" else "csv", schema, **options)
    rows = rows.withColumn(_FILE, F.input_file_name())
    if cleanup:
        cleanup.callback(rows.persist(StorageLevel.DISK_ONLY).unpersist)
    empty = F.coalesce(*(named(field.name).cast("string") for field in fields)).isNull()
    blank = empty & F.coalesce(F.col(_MALFORMED).rlike(r'^[\s,;|"]*$'), F.lit(True))
    rows = rows.where(~blank & ~heading)
    if spans_lines:
        _check_no_row_is_swallowed(rows, [field.name for field in fields], options.get("sep", ","))
    hint = _JSON_HINT if kind == "json" else _CSV_HINT.format(count=len(fields))
    sound, malformed = _count_lines(rows, reading.skip_malformed, hint)
    rows = rows.where(F.col(_MALFORMED).isNull()).drop(_MALFORMED, _FILE)
    separator = options.get("sep", options.get("delimiter", ","))
    if is_csv and may_have_decimal_commas(first_lines(spark, files[-1], options), separator):
        rows = with_decimal_points(
            rows, [field.name for field in fields if not reading.holds_lists(field.name)], separator
        )
    return TextRows(rows, sound, malformed)


def _check_lines(lines: DataFrame, options: dict[str, str], is_csv: bool, skip: bool) -> bool:
    """Whether a quoted field goes on past the end of its line. Spark would put U+FFFD for bad bytes in silence."""
    line, is_utf8 = F.col("value"), encoding_of(options) == "utf-8"
    garbled = (F.regexp_replace(line, "\ufffd", "\ufffd").cast("binary") != line.cast("binary")) & F.lit(is_utf8)
    # A quote inside an unquoted field, as in 5" screen, neither opens a field nor follows a line that did.
    odd = F.lit(is_csv and not {"quote", "multiline"} & set(options) and options["escape"] == '"')
    odd &= line.contains('"') & ((F.length(line) - F.length(F.translate(line, '"', ""))) % 2 == 1)
    opens = odd & line.rlike(r'(^|[,;\t|]) *"([^"]++|"")*+$')
    unusual = lines.where(garbled | odd).groupBy(F.input_file_name())
    files = sorted(unusual.agg(F.max(garbled), F.count(F.when(odd, 1)), F.max(F.when(opens, line))).collect())
    for file, is_garbled, odd_lines, opening in files:
        if is_garbled:
            raise not_text(file, "utf-8")
        if opening and odd_lines % 2 and not skip:
            raise InputError(
                f"{file} has a quote that is never closed, as in {opening[:200]!r}. Mend it, or if quotes mean "
                'nothing in this file, set data.options.quote = "".'
            )
    return any(opening and odd_lines % 2 == 0 for *_, odd_lines, opening in files)


def _without_header(
    spark: SparkSession, files: list[str], options: dict[str, str], reading: Reading, source: str
) -> tuple[str, list[str]]:
    """The separator and the columns' names."""
    text = next((text for file in files if (text := first_lines(spark, file, options)).strip()), None)
    if text is None:
        raise InputError(f"{source} has no rows. Load the data first.")
    separator, width = shape_of(text, options, len(reading.columns))
    rest = [name for name in reading.columns if name.lower() != (reading.optional_column or "").lower()]
    if len(rest) == width < len(reading.columns):
        log.info('%s has %d fields a line, so it is read as lacking "%s".', source, width, reading.optional_column)
        return separator, rest
    return separator, reading.columns or [f"_c{place}" for place in range(width)]


def _read_headers(spark: SparkSession, files: list[str], options: dict[str, str], source: str) -> list[Header]:
    """Spark reads every file's columns by place, so all must have the same header."""

    def read(file: str) -> Header | None:
        text = first_lines(spark, file, options)
        return Header.of(text, options, file) if text.strip() else None

    with ThreadPoolExecutor(16) as pool:
        found = [(file, header) for file, header in zip(files, pool.map(read, files), strict=True) if header]
    if not found:
        raise InputError(f"{source} has no rows. Load the data first.")
    shapes = {(header.separator, *map(str.lower, header.cells)): file for file, header in found}
    if len(shapes) > 1:
        first, other, *_ = shapes.values()
        raise InputError(f"{other} has another header than {first}. Give all files the same columns in one order.")
    if titles := [row for row in found[0][1].titles if any(row)]:
        log.info("Passing over the title above the header: %s", titles[0][0][:100])
    return [header for _, header in found]


def _is_heading(headers: list[Header]) -> Column:
    """A title, or the header, which comes again where files were joined."""
    rows = {tuple(filter(None, row)) for header in headers for row in (*header.titles, header.cells)} - {()}
    cells = list(map(named, headers[0].names))
    starts_alike = F.coalesce(*cells, F.lit("")).isin([row[0] for row in rows])
    return starts_alike & F.concat_ws("\x1f", *cells).isin(["\x1f".join(row) for row in rows])


def _check_no_row_is_swallowed(rows: DataFrame, names: list[str], separator: str) -> None:
    """Two stray quotes look like one long field."""
    mark = f"\\Q{separator}\\E"
    cell = rf"(?:(?!{mark})[^\n])*+"
    cells = F.concat_ws(separator * len(names), *map(named, names))
    if (
        found := rows.where(cells.rlike(rf"\n(?:{cell}{mark}){{{len(names) - 1}}}{cell}\n"))
        .select(_FILE, cells)
        .first()
    ):
        raise InputError(
            f"{found[0]} has a quoted field that seems to hold whole rows: {found[1][:200]!r}. If quotes mean nothing "
            'in this file, set data.options.quote = "". If it is one field, set data.options.multiLine = true.'
        )


def _count_lines(rows: DataFrame, skip: bool, hint: str) -> tuple[int, int]:
    """The sound ones, and the malformed ones, which are an error unless they are to be skipped."""
    example = F.when(F.col(_MALFORMED).isNotNull(), F.struct(_FILE, F.substring(_MALFORMED, 1, 200)))
    lines, count, first = rows.agg(F.count("*"), F.count(_MALFORMED), F.min(example)).collect()[0]
    if count and not skip:
        raise InputError(
            f"{first[0]} has a malformed line ({count:,} in all): {first[1]!r}. {hint} or set "
            "data.skip_malformed = true."
        )
    if count:
        log.warning("Skipped %s malformed lines, such as %r in %s.", f"{count:,}", first[1], first[0])
    return lines - count, count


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
