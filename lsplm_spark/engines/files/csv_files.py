"""Reading a CSV file with DuckDB. Every value stays text, so ids keep their spelling."""

import mmap
from collections.abc import Iterator
from dataclasses import dataclass, field
from itertools import islice
from pathlib import Path

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.config.data import Reading
from lsplm_spark.engines.files.csv_header import Header
from lsplm_spark.engines.files.csv_quotes import Quoting
from lsplm_spark.engines.interface import BATCH_ROWS
from lsplm_spark.engines.scratch_folder import scratch_folder
from lsplm_spark.errors import InputError

_BLANK = r'^[\s,;|"]*$'
_HIVE_NULL = "\\N"
_LONGEST_ROW = 2**24  # bytes
_SHOWN = 200  # characters of a line
_QUOTES_OFF = 'if quotes are ordinary text in this file, set data.options.quote = ""'


@dataclass
class CsvFile:
    """One file, or one of the pieces into which Spark splits a large one."""

    path: str
    header: Header
    reading: Reading
    malformed: list[tuple[int, str]] = field(default_factory=list)  # counts of lines, each with an example

    def read(self, lines: Iterator[str]) -> pa.Table:
        """The rows, in a mapped scratch file. Blank rows and repeated headers are not among them."""
        schema = pa.schema((name, pa.string()) for name in self.header.names)
        with scratch_folder() as folder:
            quoting = self._copy(lines, folder / "text")
            with pa.ipc.new_file(folder / "rows", schema) as writer:
                for batch in self._parse(folder / "text", quoting):
                    writer.write_batch(self._values(self._sound_rows(batch)))
            return pa.ipc.open_file(pa.memory_map(str(folder / "rows"))).read_all()

    def _copy(self, lines: Iterator[str], copy: Path) -> Quoting:
        """Write the lines as UTF-8, without the header and without those whose quotes are broken."""
        headings = {line.rstrip("\r\n") for line in self.header.lines}
        with copy.open("w+b") as file:
            while some := list(islice(lines, BATCH_ROWS)):
                file.write("".join([line for line in some if line.rstrip("\r\n") not in headings]).encode())
            file.write(b"\n")  # an empty file cannot be mapped
            file.flush()
            with mmap.mmap(file.fileno(), 0) as text:
                quoting = Quoting.of(text, self.header.separator, self.reading)
                for line in quoting.broken_lines:
                    self._skip_broken_quote(text[line].decode().rstrip("\r\n"))
                    text[line] = b" " * (line.stop - line.start - 1) + b"\n"
        return quoting

    def _parse(self, file: Path, quoting: Quoting) -> Iterator[pa.RecordBatch]:
        """Each batch has two columns more than the header, and then the whole line. Absent fields are null."""
        names = [f"c{place}" for place in range(len(self.header.names) + 2)]
        with duckdb.connect(config={"threads": 1}) as database:
            rows = database.read_csv(
                str(file),
                auto_detect=False,
                header=False,
                columns=dict.fromkeys(names, "varchar"),
                sep=self.header.separator,
                quotechar=quoting.quote,
                escapechar=quoting.escape,
                strict_mode=quoting.escape != quoting.quote,  # or a backslash would count outside quotes too
                null_padding=True,
                na_values="\ufeff",  # no line holds it, so an empty field differs from an absent one
                parallel=False,
                max_line_size=_LONGEST_ROW,
            )
            line = duckdb.FunctionExpression(
                "concat_ws", duckdb.ConstantExpression(self.header.separator), *map(duckdb.ColumnExpression, names)
            )
            yield from rows.select(*names, line).to_arrow_reader(BATCH_ROWS)

    def _sound_rows(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """The rows that are not blank and have one field for each column."""
        *_, last, surplus, more, lines = batch.columns
        self._refuse_swallowed_rows(lines)
        has_surplus = (
            pc.not_equal(surplus, "").fill_null(False) if self.header.has_final_separator else surplus.is_valid()
        )
        is_malformed = pc.or_(last.is_null(), pc.or_(has_surplus, more.is_valid()))
        is_blank = pc.match_substring_regex(lines, _BLANK)
        if len(malformed := lines.filter(pc.and_not(is_malformed, is_blank))):
            self.malformed.append((len(malformed), malformed[0].as_py()[:_SHOWN]))
        is_left_out = pc.or_(is_malformed, is_blank)
        return batch.filter(pc.invert(is_left_out)) if is_left_out.true_count else batch

    def _values(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        columns = batch.columns[: len(self.header.names)]
        if self.header.is_padded:
            columns = [pc.utf8_trim(values, " \t") for values in columns]
        nulls = pa.array(["", _HIVE_NULL, self.reading.reader_options.get("nullvalue", "")])
        columns = [pc.if_else(pc.is_in(values, nulls), None, values) for values in columns]
        return pa.RecordBatch.from_arrays(columns, self.header.names)

    def _skip_broken_quote(self, line: str) -> None:
        if not self.reading.skip_malformed:
            raise InputError(
                f"{self.path} has a quote that is never closed, or not at the end of its field: {line[:_SHOWN]!r}. "
                f"Mend it, or {_QUOTES_OFF}. If a field spans lines, set data.options.multiLine = true."
            )
        self.malformed.append((1, line[:_SHOWN]))

    def _refuse_swallowed_rows(self, rows: pa.StringArray) -> None:
        """Two stray quotes look like one field that spans lines, but each of those lines is a row by itself."""
        if {"quote", "multiline"} & set(self.reading.reader_options):
            return
        separators = len(self.header.names) - 1
        for row in rows.filter(pc.match_substring(rows, "\n")).to_pylist():
            if sum(line.count(self.header.separator) == separators for line in row.split("\n")) > 1:
                raise InputError(
                    f"{self.path} has a quoted field that seems to hold whole rows: {row[:_SHOWN]!r}. If it is one "
                    f"field, set data.options.multiLine = true, or {_QUOTES_OFF}."
                )
