"""Parsing CSV text with Arrow. Every value stays text, so ids keep their spelling."""

import re
from functools import reduce

import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.csv as arrow_csv

from lsplm_spark.config.data import Reading
from lsplm_spark.engines.files.csv_header import Header
from lsplm_spark.engines.files.csv_quotes import SEPARATOR, CheckedText
from lsplm_spark.errors import InputError

SHOWN = 200  # characters of a line in a message
_HIVE_NULL = "\\N"
_QUOTES_OFF = 'if quotes are ordinary text in this file, set data.options.quote = ""'


def parse_csv(text: str, header: Header, reading: Reading, path: str) -> tuple[pa.Table, list[str]]:
    """The rows, and the malformed lines. Empty rows, and the titles and the header wherever they come, are neither."""
    if SEPARATOR in text and SEPARATOR not in header.separator:
        raise InputError(f"{path} holds the control character U+001F. Remove it, or name it as data.options.sep.")
    headings = "|".join(re.escape(line.rstrip("\r\n")) for line in header.lines) or "(?!)"
    checked = CheckedText.of(re.sub(f"[\r\n](?:{headings})(?![^\r\n])", "", f"\n{text}\n"), header.separator, reading)
    if checked.broken_lines and not reading.skip_malformed:
        raise InputError(
            f"{path} has a quote that is never closed, or not at the end of its field: "
            f"{checked.broken_lines[0][:SHOWN]!r}. Mend it, or {_QUOTES_OFF}. If a field spans lines, set "
            "data.options.multiLine = true."
        )
    columns, malformed = _columns(checked, header)
    if checked.quote and not (reading.is_multiline or "quote" in reading.reader_options):
        _refuse_swallowed_rows(columns, header.separator, path)
    if checked.quote:
        columns = [pc.replace_substring(values, SEPARATOR, header.separator) for values in columns]
    if header.is_padded:
        columns = [pc.utf8_trim(values, " \t") for values in columns]
    is_filled = reduce(pc.or_, (pc.not_equal(values, "") for values in columns))
    is_row = reduce(pc.or_, map(pc.not_equal, columns, header.names))  # the header may come again, quoted otherwise
    nulls = pa.array(["", _HIVE_NULL, reading.reader_options.get("nullvalue", "")])
    columns = [pc.if_else(pc.is_in(values, nulls), None, values) for values in columns]
    return pa.table(columns[: len(header.names)], header.names).filter(pc.and_(is_filled, is_row)), [
        *checked.broken_lines,
        *malformed,
    ]


def _columns(checked: CheckedText, header: Header) -> tuple[list[pa.ChunkedArray], list[str]]:
    """The fields of the lines that have as many as the header, and the other lines."""
    malformed = []

    def note(row: arrow_csv.InvalidRow) -> str:
        if row.text.strip(f'{SEPARATOR} \t,;|"'):
            malformed.append(row.text.replace(SEPARATOR, header.separator))
        return "skip"

    text = re.sub(f"{SEPARATOR} *(?=[\r\n])", "", checked.text) if header.has_final_separator else checked.text
    content, names = text.encode(), list(map(str, range(len(header.names))))
    rows = arrow_csv.read_csv(
        pa.BufferReader(content),
        arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
        arrow_csv.ParseOptions(
            delimiter=SEPARATOR,
            quote_char=checked.quote or False,
            escape_char=checked.escape or False,
            newlines_in_values=True,
            invalid_row_handler=note,
        ),
        arrow_csv.ConvertOptions(column_types=dict.fromkeys(names, pa.string())),
    )
    return rows.columns, malformed


def _refuse_swallowed_rows(columns: list[pa.ChunkedArray], separator: str, path: str) -> None:
    """Two stray quotes look like one field that spans lines, but each of those lines is a row by itself."""
    spans_lines = reduce(pc.or_, (pc.match_substring(values, "\n") for values in columns))
    rows = pc.binary_join_element_wise(*(values.filter(spans_lines) for values in columns), SEPARATOR)
    for row in rows.to_pylist():
        if sum(line.count(SEPARATOR) == len(columns) - 1 for line in row.split("\n")) > 1:
            shown = row.replace(SEPARATOR, separator)[:SHOWN]
            raise InputError(
                f"{path} has a quoted field that seems to hold whole rows: {shown!r}. If it is one field, set "
                f"data.options.multiLine = true, or {_QUOTES_OFF}."
            )
