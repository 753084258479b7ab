"""Blocks as a pass reads them: with the features of a working set alone, by their kind of row, and in their units."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock, SessionBlock
from lsplm_spark.core.layout import Rows


@dataclass(frozen=True)
class SplitBlock:
    """An index is a place among the wide rows, or among the narrow ones."""

    wide: LabelledBlock
    narrow: SessionBlock

    @classmethod
    def all_wide(cls, block: LabelledBlock) -> "SplitBlock":
        return cls(block, block.features.emptied())

    @property
    def common(self) -> tuple:
        return self.wide.features.common.arrays, self.narrow.common.arrays

    @property
    def own(self) -> tuple:
        return self.wide.features.own.arrays, self.narrow.own.arrays


@dataclass(frozen=True)
class Numbering:
    size: int  # of the vocabulary
    wide: Rows
    narrow: Rows
    units: NDArray[np.float32] | None  # (size,) see `LabelledBlock.in_units`
    origins: NDArray[np.float32] | None
    validation_share: float  # of each validation block's sessions, which are kept

    def split(self, blocks: Iterable[LabelledBlock]) -> Iterator[SplitBlock]:
        wide, narrow = self._slots(self.wide), self._slots(self.narrow)
        for block in blocks:
            block = block.part(0, self.validation_share) if block.validation else block
            block = block if self.units is None else block.in_units(self.units, self.origins)
            features = block.features
            yield SplitBlock(
                block.renumber(wide) if len(self.wide) > 1 else block.with_features(features.emptied()),
                features.renumber(narrow) if len(self.narrow) else features.emptied(),
            )

    def is_like(self, other: "Numbering") -> bool:
        has_its_rows = np.array_equal(self.wide, other.wide) and np.array_equal(self.narrow, other.narrow)
        return has_its_rows and self.units is other.units and self.validation_share == other.validation_share

    def _slots(self, rows: Rows) -> NDArray[np.int32]:
        slots = np.full(self.size, -1, np.int32)
        slots[rows] = np.arange(len(rows))
        return slots
