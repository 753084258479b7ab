"""Mixing the sessions, so that every block is like a random sample of the log, whatever the order of its rows.

SGD learns row by row, so a run of clicks, of one day or of equal rows would mislead it. Each encoded batch is
cut at random into slices. The slices are spread evenly over the partitions, and within each, and then joined.
Last, each block is shuffled.
"""

from collections.abc import Iterable, Iterator
from dataclasses import replace

import numpy as np

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.terms import ranks_within

_FEWEST_SLICES, _ENTRIES_A_SLICE = 8, 2**14  # of a batch
_SLICES_A_BLOCK = 64
_TARGETS = 2**30
_GOLDEN = (5**0.5 - 1) / 2  # its multiples lie more evenly around a circle than random points do
_FEWEST_STEPS = 100_000  # in an epoch, so no aggregated row may stand for a larger share of the impressions


def slices(hashed: HashedBlock, turn: int, partitions: int, impressions: float) -> Iterator[tuple[int, HashedBlock]]:
    """Each with its target. `turn` numbers the batch, and `impressions` are those of the whole log."""
    block = _split_heavy_sessions(hashed.block, impressions / _FEWEST_STEPS)
    sessions = np.random.default_rng(turn).permutation(block.features.sessions)
    count = max(block.features.entries // _ENTRIES_A_SLICE, _FEWEST_SLICES)
    for number, chosen in enumerate(np.array_split(sessions, count), turn * count):
        if len(chosen):
            rank = int(number * _GOLDEN % 1 * (_TARGETS // partitions))
            yield rank * partitions + number % partitions, hashed.with_rows(block.take(np.sort(chosen)))[0]


def joined(pieces: Iterable[LabelledBlock]) -> Iterator[LabelledBlock]:
    """A partition's slices as blocks, with the validation rows in blocks of their own."""
    pending: dict[bool, list[LabelledBlock]] = {}
    for piece in pieces:
        pending.setdefault(piece.validation, []).append(piece)
        if len(pending[piece.validation]) == _SLICES_A_BLOCK:
            yield LabelledBlock.joined(pending.pop(piece.validation)).shuffled()
    for rest in pending.values():
        yield LabelledBlock.joined(rest).shuffled()


def _split_heavy_sessions(block: LabelledBlock, heaviest: float) -> LabelledBlock:
    """A session whose aggregated rows stand for more impressions than that is repeated, and its copies share them."""
    if block.repeats is None:
        return block
    most = np.maximum.reduceat(block.repeats, block.features.offsets[:-1])
    copies = np.ceil(most / max(heaviest, 1)).astype(np.int64).clip(1)
    originals = np.repeat(np.arange(len(copies)), copies)
    copied = block.take(originals)
    lengths = np.diff(copied.features.offsets)
    repeats = (copied.counts + np.repeat(ranks_within(copies), lengths)) // np.repeat(copies[originals], lengths)
    row_weights = copied.row_weights * repeats / np.maximum(copied.counts, 1)
    return replace(copied, row_weights=row_weights.astype(np.float32), repeats=repeats)
