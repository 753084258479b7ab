"""The first lines of a CSV file: its separator, its header, and any title above that."""

import csv
import io
import re
from collections import Counter
from collections.abc import Mapping
from dataclasses import dataclass
from itertools import islice, takewhile
from statistics import median_high

from lsplm_spark.errors import InputError

_USUAL = ",", ";", "\t", "|"
_LOOKED_AT, _MOST_TITLES = 60, 20  # rows
_MOSTLY = 0.6
_STAND_IN = "\x1f"  # Python's reader takes no separator of several characters


@dataclass(frozen=True)
class Header:
    separator: str
    cells: list[str]
    titles: list[list[str]]  # the rows above it
    fit: float  # the share of the rows below it that have as many cells
    is_above_another: bool  # whether a row in one piece soon follows, such as the real header with its own separator

    @classmethod
    def of(cls, text: str, options: Mapping[str, str], file: str) -> "Header":
        """A separator that the options or the file name holds, unless it leaves the header in one piece."""
        named = named_separator(options)
        declared = re.findall(r'(?i)\A"?sep=(.)', text)
        for separators in (filter(None, [named]), declared, _USUAL):
            headers = [_split(text, separator, options) for separator in separators]
            if wide := [header for header in headers if sum(map(bool, header.cells)) > 1]:
                return max(wide, key=_likelihood)
        header = _split(text, named or ",", options)
        if not re.fullmatch(r"[^\s,;|=]+", "".join(header.cells)):
            raise InputError(
                f"{file}: the first line, {text.strip().splitlines()[0][:100]!r}, is no header. Set the separator in "
                "data.options.sep, or if the file has none, set data.options.header = false."
            )
        return header

    @property
    def names(self) -> list[str]:
        """As Spark names an empty or a repeated cell."""
        uses = Counter(map(str.lower, self.cells))
        return [
            f"{cell or '_c'}{place}" if not cell or uses[cell.lower()] > 1 else cell
            for place, cell in enumerate(self.cells)
        ]


def _likelihood(header: Header) -> tuple:
    return header.fit > _MOSTLY, not header.is_above_another, -len(header.titles), header.fit, len(header.cells)


def shape_of(text: str, options: Mapping[str, str], expected: int) -> tuple[str, int]:
    """The separator and the usual number of fields of a file without a header. `expected` may be 0."""
    shapes = []
    for separator in [named] if (named := named_separator(options)) else _USUAL:
        ((width, rows),) = Counter(map(len, _rows(text, separator, options))).most_common(1) or [(0, 0)]
        shapes.append((width == expected, width > 1, rows, width, separator))
    *_, width, separator = max(shapes, key=lambda shape: shape[:-1])
    return separator, width


def named_separator(options: Mapping[str, str]) -> str:
    return options.get("sep", options.get("delimiter", "")).replace("\\t", "\t")


def _rows(text: str, separator: str, options: Mapping[str, str]) -> list[list[str]]:
    lines = io.StringIO(text.replace(separator, _STAND_IN), newline="")
    wanted = (line for line in lines if line.strip("\r\n ") and not line.startswith(options.get("comment") or "\0"))
    reader = csv.reader(wanted, delimiter=_STAND_IN, quotechar=options.get("quote") or '"', skipinitialspace=True)
    return [[cell.replace(_STAND_IN, separator).strip() for cell in row] for row in islice(reader, _LOOKED_AT)]


def _split(text: str, separator: str, options: Mapping[str, str]) -> Header:
    rows = _rows(text, separator, options)
    usual = max(Counter(map(len, reversed(rows))).items(), key=lambda entry: entry[1])[0]
    width = median_high(_used(row) for row in rows if len(row) == usual)
    titles = list(takewhile(lambda row: _used(row) <= width // 2, rows[: min(_MOST_TITLES, len(rows) - 1)]))
    cells, *below = rows[len(titles) :]
    fit = sum(len(row) == len(cells) for row in below) / max(len(below), 1)
    return Header(separator, cells, titles, fit, any(len(row) == 1 for row in below[:_MOST_TITLES]))


def _used(row: list[str]) -> int:
    """Without the empty cells at its end, with which a spreadsheet pads a title."""
    return max((place + 1 for place, cell in enumerate(row) if cell), default=0)
