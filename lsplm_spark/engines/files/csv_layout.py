"""The separator, the columns and the headings of some CSV files, as their first lines show them."""

import logging
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass

from lsplm_spark.engines.files.encodings import FirstBytes, first_lines
from lsplm_spark.engines.files.faults import no_rows, path_of
from lsplm_spark.engines.files.header import Header, named_separator, shape_of
from lsplm_spark.engines.interface import Files
from lsplm_spark.errors import InputError

log = logging.getLogger(__name__)

# A line that leaves a quoted field open. A quote inside an unquoted field, as in 5" screen, opens none.
OPENS_A_QUOTE = r'(^|[,;\t|]) *"([^"]++|"")*+$'


@dataclass(frozen=True)
class CsvLayout:
    separator: str
    names: list[str]
    # The filled cells of titles and of the header, which comes again where files were joined.
    headings: frozenset[tuple[str, ...]] = frozenset()

    @classmethod
    def of(cls, source: Files, files: list[str], first_bytes: FirstBytes) -> "CsvLayout":
        reading, options = source.reading, source.reading.reader_options
        if source.format == "tsv" and not named_separator(options):
            options["sep"] = "\t"
        if reading.is_headless:
            texts = (first_lines(first_bytes, file, options) for file in files)
            return _without_header(source, next(filter(str.strip, texts), ""), options)
        headers = _read_headers(source, files, options, first_bytes)
        rows = {tuple(filter(None, row)) for header in headers for row in (*header.titles, header.cells)}
        return cls(headers[0].separator, reading.columns or headers[0].names, frozenset(rows - {()}))


def _without_header(source: Files, text: str, options: dict[str, str]) -> CsvLayout:
    if not text:
        raise no_rows(source.address)
    columns = source.reading.columns
    optional = source.reading.optional_column or ""
    separator, width = shape_of(text, options, len(columns))
    rest = [name for name in columns if name.lower() != optional.lower()]
    if len(rest) == width < len(columns):
        log.info('%s has %d fields a line, so it is read as lacking "%s".', source.address, width, optional)
        return CsvLayout(separator, rest)
    return CsvLayout(separator, columns or [f"_c{place}" for place in range(width)])


def _read_headers(source: Files, files: list[str], options: dict[str, str], first_bytes: FirstBytes) -> list[Header]:
    """Every file's columns are read by place, so all must have the same header."""

    def read(file: str) -> Header | None:
        text = first_lines(first_bytes, file, options)
        return Header.of(text, options, path_of(file)) if text.strip() else None

    with ThreadPoolExecutor(16) as pool:
        found = [(file, header) for file, header in zip(files, pool.map(read, files), strict=True) if header]
    if not found:
        raise no_rows(source.address)
    shapes = {(header.separator, *map(str.lower, header.cells)): path_of(file) for file, header in found}
    if len(shapes) > 1:
        first, other, *_ = shapes.values()
        raise InputError(f"{other} has another header than {first}. Give all files the same columns in one order.")
    if titles := [row for row in found[0][1].titles if any(row)]:
        log.info("Passing over the title above the header: %s", titles[0][0][:100])
    return [header for _, header in found]
