"""What the first lines of a CSV file show: its separator, its columns, and any title above the header."""

import csv
from collections import Counter
from contextlib import suppress
from dataclasses import dataclass
from itertools import takewhile
from statistics import median_high, mode

import duckdb

from lsplm_spark.config.data import Reading
from lsplm_spark.engines.files.csv_quotes import Quoting
from lsplm_spark.engines.scratch_folder import scratch_folder
from lsplm_spark.errors import InputError
from lsplm_spark.features.values.casts import is_number

_MOST_TITLES = 20  # rows
_STAND_IN = "\x1f"  # Python's CSV reader takes no separator of several characters

Row = list[str]


@dataclass(frozen=True)
class Header:
    separator: str
    names: list[str]
    lines: list[str]  # of the titles and the header, which come again where files were joined
    titles: list[Row]
    has_final_separator: bool  # whether the rows end in one, and the header does not
    is_padded: bool  # whether spaces stand around the separators, as in `39, State-gov`
    has_line_breaks: bool  # whether a field spans lines

    @classmethod
    def of(cls, lines: list[str], separator: str | None, reading: Reading, file: str) -> "Header":
        """The expected `separator` holds unless it leaves the header in one piece."""
        declared = lines[0].lower().strip('"\r\n').partition("sep=")
        separator = declared[2][:1] if not declared[0] else separator
        if not separator or len(_below_titles(_split(lines, separator, reading)[0])[0]) == 1:
            separator = _sniff_separator(lines)
        rows, ends = _split(lines, separator, reading)
        first, *others = _below_titles(rows)
        has_header = not reading.is_headless or _is_header(first, others, reading.columns)
        titles = rows[: len(rows) - len(others) - 1] if has_header else []
        usual = mode(map(len, others or [first]))
        if reading.is_headless and not _lists_columns(first, reading.columns):
            names = _names_by_place(usual, reading)
        elif len(first) == 1 and set(first[0]) & set(" ,;|=\t"):
            raise InputError(
                f"{file}: the first line, {first[0][:100]!r}, is no header. Set the separator in data.options.sep, "
                "or if the file has none, set data.options.header = false."
            )
        else:
            own = _as_spark_names(first[: max(_filled(first), usual)])
            names = own if reading.is_headless else reading.columns or own
        above = lines[: ends[len(titles)]] if has_header else []
        has_line_breaks = any("\n" in cell or "\r" in cell for row in others for cell in row)
        line = lines[ends[len(titles)] - 1]
        is_padded = line.count(separator) in (line.count(f"{separator} "), line.count(f" {separator}"))
        return cls(separator, names, above, titles, usual == len(names) + 1, is_padded, has_line_breaks)


def _sniff_separator(lines: list[str]) -> str:
    """A malformed line misleads DuckDB's strict guess, and a title its lenient one. The right one splits more lines."""
    guesses = []
    with scratch_folder() as folder, duckdb.connect() as database:
        (sample := folder / "sample").write_text("".join(line.rstrip("\r\n") + "\n" for line in lines), "utf-8")
        for is_lenient in (False, True):
            with suppress(duckdb.InvalidInputException):  # the lines fit no dialect, and reading them will say why
                query = "select Delimiter from sniff_csv(?, comment = '', ignore_errors = ?)"
                guesses += database.execute(query, [str(sample), is_lenient]).fetchall()[0]
    return max(guesses, key=lambda separator: sum(separator in line for line in lines), default=",")


def _split(lines: list[str], separator: str, reading: Reading) -> tuple[list[Row], list[int]]:
    """The rows, and for each the number of lines up to its end."""
    marked = (line.replace(separator, _STAND_IN) for line in lines)
    quoting = Quoting.of("".join(lines).encode(), separator, reading)
    escape = None if quoting.escape == quoting.quote else quoting.escape
    csv.field_size_limit(max(csv.field_size_limit(), sum(map(len, lines))))
    reader = csv.reader(
        marked, delimiter=_STAND_IN, quotechar=quoting.quote or None, escapechar=escape, skipinitialspace=True
    )
    found = [([cell.replace(_STAND_IN, separator).strip() for cell in row], reader.line_num) for row in reader]
    return [row for row, _ in found], [end for _, end in found]


def _below_titles(rows: list[Row]) -> list[Row]:
    """A title fills at most half as many cells as the usual row."""
    usual = mode(map(len, reversed(rows)))
    width = median_high(_filled(row) for row in rows if len(row) == usual)
    titles = takewhile(lambda row: _filled(row) <= width // 2, rows[: min(_MOST_TITLES, len(rows) - 1)])
    return rows[len(list(titles)) :]


def _filled(row: Row) -> int:
    """The number of cells without the empty ones at the end, with which a spreadsheet pads a title."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)


def _is_header(first: Row, others: list[Row], columns: list[str]) -> bool:
    """Whether a file that should have no header has one: it names the columns, or has only words above numbers."""
    are_numeric = (all(map(is_number, cells)) for cells in zip(*others, strict=False))
    return _lists_columns(first, columns) or (all(first) and not any(map(is_number, first)) and any(are_numeric))


def _lists_columns(row: Row, columns: list[str]) -> bool:
    known = {name.lower() for name in columns}
    return 2 * sum(cell.lower() in known for cell in row) > len(row)


def _names_by_place(fields: int, reading: Reading) -> list[str]:
    """A file with one field fewer than `data.columns` lacks the label."""
    unlabelled = [name for name in reading.columns if name.lower() != (reading.optional_column or "").lower()]
    if len(unlabelled) == fields:
        return unlabelled
    return reading.columns or [f"_c{place}" for place in range(fields)]


def _as_spark_names(cells: Row) -> list[str]:
    """An empty or a repeated name gets its place appended."""
    uses = Counter(map(str.lower, cells))
    return [
        f"{cell or '_c'}{place}" if not cell or uses[cell.lower()] > 1 else cell for place, cell in enumerate(cells)
    ]
