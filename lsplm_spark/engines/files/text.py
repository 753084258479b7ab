"""Reading CSV and LIBSVM files. An engine only brings their bytes to a task, so both engines read the same rows."""

import io
from collections.abc import Iterable, Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import duckdb
import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.config.data import Reading
from lsplm_spark.engines.files import formats, spreadsheets
from lsplm_spark.engines.files.csv_files import CsvFile
from lsplm_spark.engines.files.csv_header import Header
from lsplm_spark.engines.files.libsvm import libsvm_schema, read_libsvm
from lsplm_spark.engines.interface import Findings
from lsplm_spark.errors import InputError

_FIRST_LINES = 100
_PACKED = {"gz": "gzip", "bz2": "bz2", "zst": "zstd"}


@dataclass(frozen=True)
class Piece:
    """A file, or one of the parts into which Spark splits a large one."""

    path: str
    partition_values: formats.PartitionValues
    is_first: bool = True
    is_last: bool = True


@dataclass(frozen=True)
class TextReader:
    """It goes to the tasks, with what the first lines of a source's first file show."""

    format: str
    reading: Reading
    header: Header | None  # LIBSVM has none
    stored: pa.Schema
    partition_columns: pa.Schema

    @classmethod
    def of(cls, files: formats.Files) -> "TextReader":
        reading = files.reading
        for file in files.listed:
            with _faults_named(file.path, files.format, reading), file.entry.location.open() as content:
                first, _ = _first_lines(_lines(unpacked(content, file.path), reading))
            if first and files.format == "libsvm":
                return cls(files.format, reading, None, libsvm_schema(first), files.partition_columns)
            if first:
                separator = reading.separator or ("\t" if files.format == "tsv" else None)
                header = Header.of(first, separator, reading, file.path)
                stored = pa.schema((name, pa.string()) for name in header.names)
                return cls(files.format, reading, header, stored, files.partition_columns)
        raise formats.no_rows(files.address)

    @property
    def schema(self) -> pa.Schema:
        return formats.with_partition_columns(self.stored, self.partition_columns)

    def read(self, piece: Piece, content: Any) -> Iterator[pa.RecordBatch | Findings]:
        """The rows in a stream of unpacked bytes, and among them what the reader found."""
        schema = self.schema
        with _faults_named(piece.path, self.format, self.reading):
            lines = _lines(content, self.reading)
            for found in self._read_csv(piece, lines) if self.header else self._read_libsvm(lines):
                if isinstance(found, Findings):
                    yield found
                elif len(found):
                    stored = [found[name] for name in schema.names[: len(schema) - len(self.partition_columns)]]
                    values = [
                        formats.partition_column(each, piece.partition_values, len(found))
                        for each in self.partition_columns
                    ]
                    yield pa.record_batch(stored + values, schema=schema)

    def _read_libsvm(self, lines: Iterator[str]) -> Iterator[pa.RecordBatch | Findings]:
        first_index = 0 if self.reading.reader_options.get("zerobased") == "true" else 1
        for batch in read_libsvm(lines, self.stored, first_index):
            lowest = pc.min(batch["features"].field("indices").flatten()).as_py() or 0
            yield from (batch, Findings(len(batch), counts_from_zero=lowest < 0))

    def _read_csv(self, piece: Piece, lines: Iterator[str]) -> Iterator[pa.RecordBatch | Findings]:
        assert self.header is not None
        header, reading = self.header, self.reading
        first, lines = _first_lines(lines)
        if first and piece.is_first:
            header = Header.of(first, header.separator, reading, piece.path)
        if list(map(str.lower, header.names)) != list(map(str.lower, self.header.names)):
            raise InputError(
                f"{piece.path} has another header than the source's first file, which has "
                f"{', '.join(self.header.names)[:200]}. Give all files the same columns in one order."
            )
        file = CsvFile(piece.path, header, reading)
        rows = file.read(lines).rename_columns(self.stored.names)
        notes = {f"Passing over the title above the header: {title[0][:100]}" for title in header.titles[:1]}
        if (is_total := spreadsheets.total_rows(rows, piece.is_first and piece.is_last)).any():
            cells = (cell or "" for cell in rows.filter(is_total).to_pylist()[0].values())
            notes.add(f"Passing over a row of totals in {piece.path}: {header.separator.join(cells)[:100]}")
            rows = rows.filter(~is_total)
        unclear: list[str] = []
        if header.separator in (";", "\t"):
            names = [name for name in rows.schema.names if not reading.holds_lists(name)]
            rows, rewritten, unclear = spreadsheets.with_decimal_points(rows, names, header.separator)
            notes |= {f'Reading decimal commas in "{name}".' for name in rewritten}
        yield from rows.to_batches()
        yield Findings(len(rows), notes=tuple(notes), unreadable={name: _unclear(name) for name in unclear})
        hint = f"Its fields do not match the {len(header.names)} columns. Check data.options.sep and data.columns,"
        for count, line in file.malformed:
            yield Findings.of_malformed(count, piece.path, line, hint)


def unpacked(content: Any, path: str) -> pa.NativeFile:
    return pa.input_stream(content, _PACKED.get(path.rpartition(".")[2].lower()))


def _lines(content: Any, reading: Reading) -> Iterator[str]:
    """With their ends, and without comments. Files that were joined have byte order marks inside."""
    lines: Iterable[str] = io.TextIOWrapper(content, reading.encoding, newline="")
    if end := reading.reader_options.get("linesep", "").strip("\r\n"):
        lines = io.StringIO("".join(lines).replace(end, "\n"), newline="")
    comment = reading.reader_options.get("comment") or ()
    return (line for marked in lines if not (line := marked.lstrip("\ufeff")).startswith(comment))


def _first_lines(lines: Iterator[str]) -> tuple[list[str], Iterator[str]]:
    """The first lines that are not blank, and all lines again."""
    first = list(islice(lines, _FIRST_LINES))
    if any("\0" in line for line in first[:1]):  # UTF-16 without a byte order mark passes for UTF-8
        raise UnicodeError
    return [line for line in first if line.strip()], chain(first, lines)


@contextmanager
def _faults_named(path: str, format: str, reading: Reading) -> Iterator[None]:
    try:
        yield
    except InputError:
        raise
    except UnicodeError:
        raise formats.not_text(path, reading.encoding) from None
    except (OSError, ValueError, duckdb.Error, pa.ArrowException) as error:
        raise formats.not_readable(path, format, error) from None


def _unclear(name: str) -> str:
    cause = f'Column "{name}" holds numbers such as 1.250 or 1,250, and nothing in the file says which mark is decimal.'
    return f"{cause} Save it without marks between thousands, or with commas between fields."
