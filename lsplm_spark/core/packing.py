"""Two kinds of row. Most features never use the regions, so they travel and are optimised as one number each."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.layout import Layout

Packed = NDArray[np.float32]  # (Packing.height, Layout.width)


@dataclass(frozen=True)
class Packing:
    """A **wide** row has all its weights. A **narrow** one has only its linear weight, and the others are zero.

    A packed matrix holds the wide rows, and below them the narrow rows' weights, side by side and padded with zeros.
    So whatever treats all weights alike, such as a sum or a dot product, needs to know nothing of the two kinds.
    """

    layout: Layout
    is_wide: NDArray[np.bool_]  # (rows,) the intercepts' row always is

    @classmethod
    def all_wide(cls, layout: Layout, rows: int) -> "Packing":
        return cls(layout, np.ones(rows, bool))

    @classmethod
    def fitting(cls, layout: Layout, *matrices: NDArray) -> "Packing":
        """The one with the fewest wide rows that loses nothing of these matrices."""
        if not layout.has_linear_term:
            return cls.all_wide(layout, len(matrices[0]))
        is_wide = np.arange(len(matrices[0])) == 0
        for matrix in matrices:
            is_wide |= matrix[:, : layout.linear].any(axis=1) | matrix[:, layout.linear + 1 :].any(axis=1)
        return cls(layout, is_wide)

    @property
    def counts(self) -> tuple[int, int]:
        """Of the wide and the narrow rows."""
        wide = int(np.count_nonzero(self.is_wide))
        return wide, len(self.is_wide) - wide

    @property
    def height(self) -> int:
        wide, narrow = self.counts
        return wide - (-narrow // self.layout.width)

    def pack(self, matrix: NDArray) -> NDArray:
        return self.joined(matrix.compress(self.is_wide, axis=0), matrix[:, self.layout.linear][~self.is_wide, None])

    def unpack(self, packed: NDArray) -> NDArray:
        wide, narrow = self.tables(packed)
        if not len(narrow):
            return wide
        matrix = np.zeros((len(self.is_wide), self.layout.width), packed.dtype)
        matrix[self.is_wide] = wide
        matrix[:, self.layout.linear][~self.is_wide] = narrow[:, 0]
        return matrix

    def tables(self, packed: NDArray) -> tuple[NDArray, NDArray]:
        """Views of the wide rows, and of the narrow ones as a single column."""
        wide, narrow = self.counts
        return packed[:wide], packed[wide:].reshape(-1, 1)[:narrow]

    def joined(self, wide: NDArray, narrow: NDArray) -> NDArray:
        """The reverse of `tables`."""
        packed = np.zeros((self.height, self.layout.width), wide.dtype)
        for table, values in zip(self.tables(packed), (wide, narrow), strict=True):
            table[:] = values
        return packed

    def split(self, by_row: NDArray) -> tuple[NDArray, NDArray]:
        """The values of the wide rows, and those of the narrow ones."""
        return by_row[self.is_wide], by_row[~self.is_wide]

    def spread(self, by_row: NDArray) -> NDArray:
        """Packed, with each row's value for each of its weights."""
        wide, narrow = self.split(by_row)
        return self.joined(wide[:, None], narrow[:, None])

    def outer(self, by_row: NDArray, by_column: NDArray) -> Packed:
        """Return their outer product, packed."""
        (wide, narrow), columns = self.split(by_row.astype(np.float32)), by_column.astype(np.float32)
        return self.joined(wide[:, None] * columns, narrow[:, None] * columns[self.layout.linear])

    def look_up(self, table: NDArray, kinds: NDArray[np.integer]) -> NDArray:
        """`table[kinds]`, packed."""
        wide, narrow = self.split(kinds)
        return self.joined(table.take(wide, axis=0), table[:, self.layout.linear].take(narrow)[:, None])
