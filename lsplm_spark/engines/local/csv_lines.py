"""A CSV file as batches of text. Arrow parses it, once each record is in the strict form that Arrow takes."""

import csv
import io
import re
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from functools import cached_property
from itertools import islice
from typing import Any

import pyarrow as pa
import pyarrow.csv as arrow_csv

from lsplm_spark.config.data import Reading
from lsplm_spark.engines.files import faults
from lsplm_spark.engines.files.csv_layout import CsvLayout
from lsplm_spark.engines.files.encodings import encoding_of
from lsplm_spark.engines.local.fragments import BATCH_ROWS

OPTIONS = {"sep", "delimiter", "header", "quote", "comment", "encoding", "charset", "nullvalue", "multiline"}
_STAND_IN = "\x1f"  # Arrow takes no separator of several characters
_BLANK = ' \t\r\n,;|"'
_LONGEST_FIELD = 2**17 - 1
_MOST_LINES = 10_000  # of one record


@dataclass
class CsvFile:
    path: str
    layout: CsvLayout
    reading: Reading
    malformed: int = field(default=0, init=False)  # once it has been read
    example: str = field(default="", init=False)  # the first of them in alphabetical order

    def batches(self) -> Iterator[pa.RecordBatch]:
        encoding = encoding_of(self._options)
        try:
            with io.TextIOWrapper(pa.input_stream(self.path), encoding, newline="") as file:
                records = self._rows(self._records(file))
                while text := "\n".join(islice(records, BATCH_ROWS)):
                    yield from self._parse(text).combine_chunks().to_batches()
        except UnicodeError:
            raise faults.not_text(self.path, encoding) from None
        except (OSError, pa.ArrowException) as error:
            raise faults.not_readable(self.path, "csv", str(error)) from None

    @cached_property
    def _options(self) -> dict[str, str]:
        return self.reading.reader_options

    @cached_property
    def _quote(self) -> str:
        return self._options.get("quote", '"')

    @cached_property
    def _patterns(self) -> tuple[str, str, str]:
        """Of the separator, of the spaces around a field, and of a quoted field without its closing quote."""
        separator = self.layout.separator
        quote = re.escape(self._quote or "\0")
        spaces = "".join(space for space in " \t" if space not in separator) or "\0"
        return re.escape(separator), f"[{spaces}]*+", f"{quote}(?:[^{quote}]++|{quote}{quote})*+"

    def _records(self, lines: Iterable[str]) -> Iterator[str]:
        """Without their ends. A record has several lines where a quoted field does."""
        separator, spaces, quoted = self._patterns
        quote = self._quote or "\0"
        closed = f"{spaces}(?:{quoted}{re.escape(quote)}|(?!{re.escape(quote)}))(?:(?!{separator}).)*+{separator}"
        is_open = re.compile(rf"(?s)(?:{closed})*+{spaces}{quoted}").fullmatch
        pending: list[str] = []
        for line in lines:
            line = line.lstrip("\ufeff")
            if pending:
                pending.append(line)
                if not is_open(quote + line):
                    yield self._checked("".join(pending).rstrip("\r\n"), pending[1:-1])
                    pending = []
                elif len(pending) > _MOST_LINES:
                    yield from self._without_opening(pending)
                    pending = []
            elif quote in line and not self._is_comment(line) and is_open(line):
                pending = [line]
            else:
                yield line.rstrip("\r\n")
        if pending:
            yield from self._without_opening(pending)

    def _without_opening(self, lines: list[str]) -> Iterator[str]:
        """The first of the lines opens a quote that is never closed."""
        opening = lines[0].rstrip("\r\n")
        if not self.reading.skip_malformed:
            raise faults.unclosed_quote(self.path, opening)
        self._skip(opening)
        return self._records(lines[1:])

    def _checked(self, record: str, inner_lines: list[str]) -> str:
        """Two stray quotes look like one long field."""
        width = len(self.layout.names)
        separator = self.layout.separator
        is_expected = {"quote", "multiline"} & set(self._options)
        if not is_expected and any(line.count(separator) == width - 1 for line in inner_lines):
            raise faults.swallowed_rows(self.path, max(self._cells(record), key=lambda cell: cell.count("\n")))
        return record

    def _rows(self, records: Iterator[str]) -> Iterator[str]:
        """The records that are no blank line, comment, title or header."""
        headings = self.layout.headings
        blank = _BLANK + self.layout.separator
        starts = tuple(heading[0].partition('"')[0].lstrip(blank) for heading in headings)
        filled = (record for record in records if record.strip(blank) and not self._is_comment(record))
        for record in filled:
            if not (record.lstrip(blank).startswith(starts) and tuple(filter(None, self._cells(record))) in headings):
                yield record

    def _is_comment(self, line: str) -> bool:
        return line.startswith(self._options.get("comment") or ())

    def _cells(self, record: str) -> list[str]:
        """Of as much of it as Python's reader takes, which is more than any header has."""
        quoting: Any = csv.QUOTE_MINIMAL if self._quote else csv.QUOTE_NONE
        text = record[:_LONGEST_FIELD].replace(self.layout.separator, _STAND_IN)
        reader = csv.reader(
            [text], delimiter=_STAND_IN, quotechar=self._quote or None, quoting=quoting, skipinitialspace=True
        )
        return [cell.replace(_STAND_IN, self.layout.separator).strip() for cell in next(reader)]

    def _parse(self, text: str) -> pa.Table:
        separator = self.layout.separator
        is_plain = len(separator.encode()) == 1
        delimiter = separator if is_plain else _STAND_IN
        spaces = [space for space in " \t" if space not in separator]
        pairs = [pair for space in spaces for end in (separator, "\n") for pair in (space + end, end + space)]
        if not is_plain or any(pair in f"\n{text}\n" for pair in pairs):
            text = self._tightened(text, delimiter)
        names = [str(place) for place in range(len(self.layout.names))]
        content = f"{text}\n".encode()
        return arrow_csv.read_csv(
            pa.BufferReader(content),
            arrow_csv.ReadOptions(column_names=names, use_threads=False, block_size=len(content) + 1),
            arrow_csv.ParseOptions(
                delimiter=delimiter,
                quote_char=self._quote or False,
                newlines_in_values=True,
                invalid_row_handler=lambda row: self._skip(row.text.replace(delimiter, separator)),
            ),
            arrow_csv.ConvertOptions(
                column_types=dict.fromkeys(names, pa.string()),
                null_values=["", self._options.get("nullvalue", "")],
                strings_can_be_null=True,
            ),
        )

    def _tightened(self, text: str, delimiter: str) -> str:
        """Without the spaces around fields, and with `delimiter` between them. Quoted fields stay as they are."""
        separator, spaces, quoted = self._patterns
        field = f"{spaces}({quoted}{re.escape(self._quote or chr(0))})?"
        between = re.compile(rf"{spaces}(?:({separator})|(\n)){field}")
        tight = between.sub(lambda found: (found[2] or delimiter) + (found[3] or ""), f"\n{text}\n")
        return tight.strip("\n")

    def _skip(self, line: str) -> str:
        self.example = min(self.example, line) if self.malformed else line
        self.malformed += 1
        return "skip"
