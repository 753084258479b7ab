"""The ids that a version's training could choose from. Any other value is unseen."""

import io
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.location import Location
from lsplm_spark.model.parquet import read_parquet

SEEN = "seen.parquet"
_FILTER = b"lsplm.filter"  # a file with this key holds a filter's words in the place of ids
_IDS_A_WORD = 4


@dataclass(frozen=True, eq=False)
class Seen:
    """The ids themselves, or for a large vocabulary a Bloom filter, which mistakes 1 new id in 200 for a known one."""

    numbers: NDArray[np.int64]
    shards: int = 0  # of a filter: an id's shard is its remainder, and each has as many words

    @staticmethod
    def words(ids: NDArray[np.int64], most: int) -> NDArray[np.int64]:
        """One shard of a filter, where none has more than `most` ids."""
        words = np.zeros(most // _IDS_A_WORD + 1, np.int64)
        np.bitwise_or.at(words, _word(ids, len(words)), _bits(ids))
        return words

    @cached_property
    def _index(self) -> FeatureIndex:
        return FeatureIndex(self.numbers)

    def __reduce__(self) -> tuple:
        return Seen, (self.numbers, self.shards)

    def holds(self, ids: NDArray[np.int64]) -> NDArray[np.bool_]:
        if not self.shards:
            return self._index.rows_of(ids) >= 0
        words = self.numbers.reshape(self.shards, -1)
        bits = _bits(ids)
        return words[ids % self.shards, _word(ids, words.shape[1])] & bits == bits

    def to_file(self) -> bytes:
        table = pa.table({"id": self.numbers}, metadata={_FILTER: str(self.shards)} if self.shards else None)
        pq.write_table(table, content := io.BytesIO(), use_dictionary=False, compression=None)
        return content.getvalue()

    @classmethod
    def read(cls, folder: Location) -> "Seen":
        try:
            table = read_parquet((folder / SEEN).read())
            return cls(table["id"].to_numpy(), int((table.schema.metadata or {}).get(_FILTER, 0)))
        except (OSError, pa.ArrowException, KeyError):
            raise InputError(f"{folder / SEEN} is missing or damaged.") from None


def _word(ids: NDArray[np.int64], words: int) -> NDArray[np.int64]:
    return (ids >> 34) % words


def _bits(ids: NDArray[np.int64]) -> NDArray[np.int64]:
    return np.bitwise_or.reduce([np.int64(1) << ((ids >> shift) & 63) for shift in (10, 16, 22, 28)])
