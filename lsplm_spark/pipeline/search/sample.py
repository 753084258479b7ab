"""Prepared rows on the driver, column by column, with the logits that a model gives them."""

from collections.abc import Iterable, Iterator
from dataclasses import dataclass
from functools import cached_property, partial

import numpy as np
from numpy.typing import NDArray
from scipy.special import logit

from lsplm_spark.core.kernel.blocks import LabelledBlock, SparseRows
from lsplm_spark.features.column import Column
from lsplm_spark.features.hashed import HashedBlock
from lsplm_spark.features.index import FeatureIndex, distinct
from lsplm_spark.features.levels import Levels
from lsplm_spark.features.values.hashing import hash_texts
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.pipeline.prepare.training_set import TrainingSet

_MOST_ENTRIES = 60_000_000  # features over all rows; they take up to 8 bytes each on their way


@dataclass(frozen=True)
class Values:
    """One column's. An index numbers a distinct value."""

    sparse: SparseRows  # with a row for each session, or for each impression
    size: int  # distinct values
    rows: NDArray[np.int32]  # (impressions,) each one's row in `sparse`

    @cached_property
    def counts(self) -> NDArray[np.int64]:
        """(impressions,) of its features."""
        return np.diff(self.sparse.starts).astype(np.int64)[self.rows]

    def distinct_in(self, impressions: int) -> int:
        """How many values the first so many have."""
        end = self.sparse.starts[self.rows[impressions - 1] + 1]
        return int(np.count_nonzero(np.bincount(self.sparse.indices[:end])))

    @property
    def arrays(self) -> tuple:
        return *self.sparse.arrays, self.rows


@dataclass(frozen=True)
class Sample:
    """The rows that were trained on come first, and then the held-out ones."""

    block: LabelledBlock  # its indices point into the two arrays below
    columns: NDArray[np.int32]  # (features,) places in the encoder's
    texts: NDArray[np.int64]  # (features,) hashes that are the same in every column; 0 where missing or unknown
    logits: NDArray[np.float64]  # (impressions,)
    trained: int  # impressions

    @classmethod
    def of(cls, data: TrainingSet, model: Artifact) -> "Sample":
        levels = Levels(data.encoder)
        found = data.hashed.map(partial(_first_slices, _MOST_ENTRIES // data.hashed.count)).collect()
        slices = [levels.removed_from(each) for each in sorted(found, key=lambda each: each.block.validation)]
        logits = np.concatenate([_logits(model, each) for each in slices])
        ids, slots, firsts = distinct(np.concatenate([levels.in_usual_bins(each).ids for each in slices]))
        own_slots = np.split(slots, np.cumsum([len(each.ids) for each in slices]))
        block = LabelledBlock.joined([each.block.renumber(own) for each, own in zip(slices, own_slots, strict=False)])
        block.row_weights[:] /= data.selection.vocabulary.units[0]
        columns = np.concatenate([each.columns for each in slices])[firsts]
        trained = sum(len(each.block.clicked) for each in slices if not each.block.validation)
        return cls(block, columns, _text_hashes(data, ids), logits, trained)

    @cached_property
    def session_of_row(self) -> NDArray[np.int32]:
        return self.block.features.session_of_row()

    @cached_property
    def every_row(self) -> NDArray[np.int32]:
        return np.arange(len(self.logits), dtype=np.int32)

    def values_of(self, place: int, column: Column) -> Values:
        is_its = self.columns == place
        slots = np.where(is_its, np.cumsum(is_its) - 1, -1).astype(np.int32)
        side = self.block.features.common if column.common else self.block.features.own
        return Values(side.renumber(slots), int(is_its.sum()), self.session_of_row if column.common else self.every_row)


def _first_slices(entries: int, _: int, slices: Iterable[HashedBlock]) -> Iterator[HashedBlock]:
    """They come in a random order."""
    for hashed in slices:
        yield hashed
        entries -= len(hashed.block.features.common.indices) + len(hashed.block.features.own.indices)
        if entries <= 0:
            return


def _logits(model: Artifact, hashed: HashedBlock) -> NDArray[np.float64]:
    return logit(np.clip(model.predict(hashed.block.features, hashed.ids).probability, 1e-9, 1 - 1e-9))


def _text_hashes(data: TrainingSet, ids: NDArray[np.int64]) -> NDArray[np.int64]:
    """The driver has the texts of its vocabulary, if names are kept."""
    if (text := data.selection.text) is None:
        return np.zeros_like(ids)
    hashes = np.where(np.array(text.is_valid()), hash_texts(text, np.zeros(len(text), np.int64)), 0)
    return hashes[np.maximum(FeatureIndex(data.selection.vocabulary.ids).rows_of(ids), 0)]
