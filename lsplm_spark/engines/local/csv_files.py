"""Reading CSV files once, into scratch files. Every value stays text, so ids keep their spelling."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from functools import partial

import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.engines.files import decimal_commas, faults
from lsplm_spark.engines.files.csv_layout import CsvLayout
from lsplm_spark.engines.files.encodings import first_lines
from lsplm_spark.engines.interface import Files
from lsplm_spark.engines.local.csv_lines import CsvFile
from lsplm_spark.engines.local.fragments import Columns, Fragment
from lsplm_spark.engines.local.scratch import Stored, store


@dataclass(frozen=True)
class CsvRows:
    schema: pa.Schema
    fragments: list[Fragment]  # one for each batch
    malformed: int


def read_csv(source: Files, paths: list[str]) -> CsvRows:
    reading = source.reading
    layout = CsvLayout.of(source, paths, _first_bytes)
    files = [CsvFile(path, layout, reading) for path in paths]
    stored = store([partial(_batches_of, file) for file in files])
    fragments = [Fragment.of(partial(_load, batch), rows, [path]) for part in stored for (path, rows), batch in part]
    if malformed := sum(file.malformed for file in files):
        first = next(file for file in files if file.malformed)
        faults.refuse_or_skip_malformed(malformed, first.path, first.example, len(layout.names), reading.skip_malformed)
    start = first_lines(_first_bytes, paths[-1], reading.reader_options)
    if decimal_commas.may_have_decimal_commas(start, layout.separator):
        numeric = [place for place, name in enumerate(layout.names) if not reading.holds_lists(name)]
        facts = {layout.names[place]: _facts(fragments, place) for place in numeric}
        marks = decimal_commas.DecimalMarks.of(facts, layout.separator)
        fragments = [replace(each, read=partial(_with_points, each, layout.names, marks)) for each in fragments]
    return CsvRows(pa.schema((name, pa.string()) for name in layout.names), fragments, malformed)


def _first_bytes(path: str, count: int) -> bytes:
    try:
        with pa.input_stream(path) as stream:
            return stream.read(count)
    except OSError as error:
        raise faults.not_readable(path, "csv", str(error)) from None


def _batches_of(file: CsvFile) -> Iterator[tuple[tuple[str, int], pa.RecordBatch]]:
    return (((file.path, len(batch)), batch) for batch in file.batches())


def _load(batch: Stored) -> list[pa.RecordBatch]:
    return [batch.load()]


def _facts(fragments: list[Fragment], place: int) -> dict[str, bool | None]:
    texts = pa.chunked_array([values for each in fragments for (values,) in each.read([place])], pa.string())
    every = {fact: pc.all(pc.match_substring_regex(texts, each)) for fact, each in decimal_commas.OF_EVERY.items()}
    some = {fact: pc.any(pc.match_substring_regex(texts, each)) for fact, each in decimal_commas.OF_SOME.items()}
    return {fact: found.as_py() for fact, found in (every | some).items()}


def _with_points(
    fragment: Fragment, names: list[str], marks: decimal_commas.DecimalMarks, places: Sequence[int]
) -> Iterator[Columns]:
    for name in marks.unclear.keys() & {names[place] for place in places}:
        raise marks.unclear[name]
    for columns in fragment.read(places):
        for at, place in enumerate(places):
            if names[place] in marks.european:
                columns[at] = _with_point(columns[at])
        yield columns


def _with_point(text: pa.StringArray) -> pa.StringArray:
    plain = pc.replace_substring_regex(text, f"[{decimal_commas.THOUSANDS}]", "")
    return pc.if_else(
        pc.match_substring_regex(text, decimal_commas.EUROPEAN), pc.replace_substring(plain, ",", "."), text
    )
