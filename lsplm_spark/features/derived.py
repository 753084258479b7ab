"""Features made from other columns: last elements, crosses and overlaps."""

from dataclasses import replace

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.features.column import ABSENT, JOINT, Column
from lsplm_spark.features.terms import NUMERALS, Terms, check_size, ranks_within
from lsplm_spark.features.values.hashing import hash_texts

MAX_OVERLAP = 10  # larger counts are told apart no further


def in_usual_bins(column: Column, terms: Terms) -> Terms:
    """A column's features as a cross or an overlap takes them."""
    if not column.cross_edges:
        return terms
    texts = NUMERALS.take(column.bins_under(column.usual_edges))
    return replace(terms, texts=texts.take(terms.texts.cast(pa.int64())))


def last(elements: Terms) -> Terms:
    """Missing for an empty list."""
    return Terms.one_a_row(
        elements.text.take(pa.array(elements.starts + elements.counts - 1, mask=elements.counts == 0))
    )


def cross(name: str, parts: list[tuple[Terms, NDArray[np.int64]]]) -> Terms:
    """Every combination of the parts' features, with the product of their values.

    Each part comes with the number of its row for each row of the result.
    """
    sizes = [terms.counts[rows] for terms, rows in parts]
    check_size(name, np.prod(sizes, axis=0, dtype=np.float64))
    counts = np.prod(sizes, axis=0)
    rank = ranks_within(counts)
    texts = []
    values = np.ones(len(rank), np.float32)
    for (terms, rows), size in zip(parts, sizes, strict=True):
        rank, place = np.divmod(rank, np.repeat(size, counts))
        chosen = np.repeat(terms.starts[rows], counts) + place
        texts.append(terms.text.fill_null(ABSENT).take(chosen))
        values *= terms.values[chosen]
    return Terms(counts, pc.binary_join_element_wise(*texts, JOINT), values)


def overlap(common: Terms, own: Terms, session_of_row: NDArray[np.int64]) -> Terms:
    """How many of a row's elements its session's column holds too. Missing where that column holds nothing."""
    rows = np.repeat(np.arange(len(own.counts)), own.counts)
    sessions = np.repeat(np.arange(len(common.counts)), common.counts)
    known = common.text.is_valid().to_numpy(zero_copy_only=False)
    # Seeded with the session's number, equal hashes mean the same text in the same session.
    held = pa.array(hash_texts(common.text, sessions)[known])
    found = pc.and_(pc.is_in(hash_texts(own.text, session_of_row[rows]), held), own.text.is_valid())
    counts = np.bincount(rows[found.to_numpy(zero_copy_only=False)], minlength=len(own.counts))
    blank = np.bincount(sessions[known], minlength=len(common.counts)) == 0
    return Terms.one_a_row(NUMERALS.take(pa.array(np.minimum(counts, MAX_OVERLAP), mask=blank[session_of_row])))
