"""What a spreadsheet does to a table when it is saved as text: rows of totals, and decimal commas."""

from collections.abc import Callable

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.values.casts import NO_NUMBER, STARTS_AS_A_NUMBER, are_few

_THOUSANDS = ". \u00a0\u202f"
_EUROPEAN = rf"^[-+]?(\d+|[1-9]\d{{0,2}}([{_THOUSANDS}]\d{{3}})+)(,\d+([eE][-+]?\d+)?)?$"
_ENGLISH = r"^[-+]?(\d+|[1-9]\d{0,2}(,\d{3})+)(\.\d+([eE][-+]?\d+)?)?$|^[\d\s]+$"
_COUNT = rf"^(\d+|[1-9]\d{{0,2}}([,'{_THOUSANDS}]\d{{3}})+)([.,]00?)?$"
_FEWEST_SUMMED, _FEWEST_WITH_SUBTOTALS = 3, 5  # rows; with fewer, a row number such as 3 would pass for a sum
_LARGE_CHUNK = 100  # rows; no ordinary row has more than so many others together
_ENDS = 20  # rows at the top and at the bottom, where totals stand
_UNCLEAR = (
    'Column "{}" holds numbers such as 1.250 or 1,250, and nothing in the file says which mark is decimal. '
    "Save it without marks between thousands, or with commas between fields."
)


def total_rows(rows: pa.Table, is_whole_file: bool, path: str) -> NDArray[np.bool_]:
    """Which rows hold the sums of the others. In one chunk of a file, the totals exceed that chunk's sums."""
    ends = pa.concat_tables([rows[:_ENDS], rows[max(_ENDS, len(rows) - _ENDS) :]])
    if not _hold_sums(ends, lambda largest, others: 2 * largest >= others).any():  # which spares most files the rest
        return np.zeros(len(rows), bool)
    if _hold_sums(rows, lambda largest, others: 2 * largest == others, _FEWEST_WITH_SUBTOTALS).any():
        raise InputError(f"{path} has rows of subtotals, and a grand total. Save the report without them.")
    return _hold_sums(rows, np.equal if is_whole_file or len(rows) < _LARGE_CHUNK else np.greater_equal)


def with_decimal_points(
    rows: pa.Table, names: list[str], separator: str, is_told: bool
) -> tuple[pa.Table, list[str], dict[str, str]]:
    """Rewrite the numbers such as 1.250,75. Also returns the columns that had them, and an error for each in doubt.

    A column that can be read both ways, such as 1,250 or 1.250, follows the other columns of a file with semicolons.
    If the reader `is_told` of decimal commas, other files of the source, or the training data, have had them.
    """
    marks = {name: _decimal_marks(rows[name]) for name in names if separator == ";" or _some_match(rows[name], ",")}
    european, english, either = ([name for name in marks if marks[name] == found] for found in (",", ".", ",."))
    unclear = []
    if separator == ";" and (european or is_told) and not english:
        european += either
    elif separator == ";" and bool(european) == bool(english):
        unclear = [name for name in either if _some_match(rows[name], r"^[-+]?\d+$")]
    for name in european:
        plain = pc.replace_substring(pc.replace_substring_regex(rows[name], f"[{_THOUSANDS}]", ""), ",", ".")
        rewritten = pc.if_else(pc.match_substring_regex(rows[name], _EUROPEAN), plain, rows[name])
        rows = rows.set_column(rows.schema.get_field_index(name), name, rewritten)
    return rows, european, {name: _UNCLEAR.format(name) for name in unclear}


def _hold_sums(rows: pa.Table, is_sum: Callable, fewest: int = _FEWEST_SUMMED) -> NDArray[np.bool_]:
    """A row holds sums if two of its whole numbers are, and at least half of them. The others may be averages."""
    cells = pa.chunked_array([chunk for column in rows.columns for chunk in column.chunks], pa.string())
    whole = pc.if_else(pc.match_substring_regex(cells, _COUNT), cells, "0")
    counts = pc.replace_substring_regex(whole, r"[.,]00?$|\D", "").cast(pa.float64()).to_numpy()
    counts = counts.reshape(rows.num_columns, len(rows))  # NaN for an empty cell
    largest = np.nanmax(counts, axis=1, initial=0, keepdims=True)
    others = np.where(counts < largest, counts, 0)
    summed = np.count_nonzero(others, axis=1, keepdims=True)
    are_sums = (counts == largest) & is_sum(largest, others.sum(axis=1, keepdims=True)) & (summed > 1)
    sums, numbers = are_sums.sum(axis=0), (counts > 0).sum(axis=0)
    return (sums >= 2) & (2 * sums >= numbers) & (are_sums & (summed >= fewest)).any(axis=0)


def _decimal_marks(text: pa.ChunkedArray) -> str:
    """The decimal marks with which the column can be read as numbers. It has none if no value has a mark."""
    known = text.filter(pc.invert(pc.match_substring_regex(text, NO_NUMBER)))
    numbers = known.filter(pc.match_substring_regex(known, STARTS_AS_A_NUMBER))
    if not (are_few(len(known) - len(numbers), len(known)) and _some_match(numbers, "[.,]")):
        return ""
    patterns = {",": _EUROPEAN, ".": _ENGLISH}
    return "".join(mark for mark, each in patterns.items() if pc.all(pc.match_substring_regex(numbers, each)).as_py())


def _some_match(text: pa.ChunkedArray, pattern: str) -> bool:
    return bool(pc.any(pc.match_substring_regex(text, pattern)).as_py())
