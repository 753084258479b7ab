"""Text that a spreadsheet would run as a formula. An apostrophe before it makes it stay text."""

from collections.abc import Iterator

import pyarrow as pa
import pyarrow.compute as pc

from lsplm_spark.engines.interface import Batches, Table

_TEXT = pa.string(), pa.binary()  # bytes are written as text
_FORMULA = r"(?s)^([\t\r]|\s*[-+=@].)"
_SIGNED_NUMBER = r"^[-+](\d+[.,]?\d*|[.,]\d+)([eE][-+]?\d+)?$"  # a CSV input gives its numbers as text


def without_formulas(table: Table) -> tuple[Table, int]:
    """With the number of cells that were changed, the header's too."""
    header = pa.array(table.schema.names)
    places = range(len(table.schema))
    texts = [place for place, kind in enumerate(table.schema.types) if kind in _TEXT]
    in_rows = sum(table.pick(texts, list(map(str, texts))).collect(_count)) if texts else 0
    if in_rows:
        table = table.map_rows(_guard, places, pa.schema([]))
    return table.pick(places, _guarded(header).to_pylist()), in_rows + _is_formula(header).true_count


def _count(batches: Batches) -> Iterator[int]:
    yield sum(_is_formula(text).true_count for batch in batches for text in batch.columns)


def _guard(_: int, batches: Batches) -> Batches:
    for batch in batches:
        columns = [_guarded(values) if values.type in _TEXT else values for values in batch.columns]
        yield pa.RecordBatch.from_arrays(columns, schema=batch.schema)


def _guarded(text: pa.StringArray) -> pa.StringArray:
    apostrophe, nothing = (pa.scalar(each, text.type) for each in ("'", ""))
    return pc.if_else(_is_formula(text), pc.binary_join_element_wise(apostrophe, text, nothing), text)


def _is_formula(text: pa.StringArray) -> pa.BooleanArray:
    return pc.and_not(pc.match_substring_regex(text, _FORMULA), pc.match_substring_regex(text, _SIGNED_NUMBER))
