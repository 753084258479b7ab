"""Numbering the features in the order in which a task meets them, so that it needs no state for the others."""

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock, SessionBlock, SparseRows
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.numbering import SplitBlock
from lsplm_spark.core.layout import Rows

_ABSENT = -1  # the slot of a feature that is not learnt
_UNMET = -2  # a feature that has not been met is stored as this, less its place


class Slots:
    """A feature's **place** is its number among the wide rows, followed by the narrow ones.

    Its **slot** is the next free one of its kind when it is first met. The narrow slots also follow the wide ones.
    """

    def __init__(self, size: int, wide: Rows, narrow: Rows) -> None:
        """`size` is the vocabulary's. The intercepts' row is the first wide one, and gets the first slot."""
        rows = np.concatenate([wide, narrow])
        self._slots = np.full(size, _ABSENT, np.int32)
        self._slots[rows] = _UNMET - np.arange(len(rows), dtype=np.int32)
        self._places = np.zeros(len(rows), np.int32)  # by slot, counted within each kind
        self._first_narrow = len(wide)
        self._next = np.array([1, len(wide)], np.int32)  # the free slot of each kind

    @property
    def met(self) -> tuple[Rows, Rows]:
        """By slot, the places of the wide features among the wide rows, and of the narrow ones among the narrow."""
        (wide, narrow), first = self._next, self._first_narrow
        return self._places[:wide], self._places[first:narrow]

    def split(self, block: LabelledBlock) -> SplitBlock:
        """Return the block with the slots of each kind, counted from zero, as its indices."""
        features = block.features
        sides = self._split(features.common), self._split(features.own)
        wide, narrow = (SessionBlock(common, own, features.offsets) for common, own in zip(*sides, strict=True))
        return SplitBlock(block.with_features(wide), narrow)

    def _split(self, side: SparseRows) -> tuple[SparseRows, SparseRows]:
        slots = _assign(side.indices, self._slots, self._places, self._next, self._first_narrow)
        renumbered = SparseRows(side.starts, slots, side.values)
        return renumbered.columns(0, self._first_narrow), renumbered.columns(self._first_narrow, len(self._places))


@compiled
def _assign(indices: NDArray, slots: NDArray, places: NDArray, free: NDArray, first_narrow: int) -> NDArray:
    found = np.empty_like(indices)
    for entry, feature in enumerate(indices):
        slot = slots[np.uint32(feature)]
        if slot <= _UNMET:
            place = _UNMET - slot
            kind = np.int64(place >= first_narrow)
            slot = slots[feature] = free[kind]
            places[slot] = place - kind * first_narrow
            free[kind] += 1
        found[entry] = slot
    return found
