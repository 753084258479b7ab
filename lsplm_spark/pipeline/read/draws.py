"""The random draw that puts a row in its part. It follows from the row's content, whatever the engine or seed."""

from collections.abc import Sequence
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
from numpy.typing import NDArray

from lsplm_spark.engines.interface import Batches
from lsplm_spark.features.terms import ranks_within
from lsplm_spark.features.values.hashing import chain
from lsplm_spark.features.values.row_hashes import hash_columns, hash_ids, mixed
from lsplm_spark.features.working_columns import (
    DAY,
    DRAW,
    LABEL,
    LEVELLING,
    NO_DAY,
    PART,
    PROMOTION,
    SESSION,
    STOPPING,
    TRAINING,
    USER,
    WEIGHT,
)
from lsplm_spark.pipeline.read.reader import only, with_columns


@dataclass(frozen=True)
class Dealer:
    """Deals labelled rows into the parts."""

    drawn_by: Sequence[str]  # the columns that decide the draw of a row without a session
    promotion_below: float = 0.0  # rows with a lower DRAW are for the promotion check
    stopping_below: float = 0.0  # and the others below this for early stopping
    days: Sequence[str] = ()  # only rows of the last one are held out
    day_weights: Sequence[float] = ()
    undated: int = 0  # the DAY of rows without `days`
    keep_negatives: float = 1.0
    sampled_by: Sequence[str] = ()  # the columns that tell a session's rows apart

    def deal(self, batches: Batches) -> Batches:
        """With a DRAW and a PART, the DAY as its place in the window, and hashes for the SESSION and the USER."""
        repeats = _Repeats()
        for batch in batches:
            draws, weights = self._draws(batch, repeats), batch[WEIGHT].to_numpy()
            parts = np.select(
                [draws < self.promotion_below, draws < self.stopping_below], [PROMOTION, STOPPING], TRAINING
            )
            places = np.full(len(batch), self.undated, np.int32)
            if self.days:
                places = pc.index_in(batch[DAY], pa.array(self.days)).to_numpy()
                parts[places < len(self.days) - 1] = TRAINING
                weights = weights * np.array(self.day_weights)[places]
            hashes = {name: hash_ids(batch[name]) for name in (SESSION, USER)}
            batch = with_columns(batch, {DRAW: draws, PART: parts, DAY: places, WEIGHT: weights, **hashes})
            yield self._sampled(batch) if self.keep_negatives < 1 else batch

    def _draws(self, batch: pa.RecordBatch, repeats: "_Repeats") -> NDArray[np.float64]:
        """All rows of a session get the same draw. Equal rows without one count as so many trials."""
        hashes = hash_ids(batch[SESSION], chain("holdout"))
        draws = _uniform(hashes.fill_null(0).to_numpy())
        if hashes.null_count:
            loose = only(batch, hashes.is_null())
            content = hash_columns([loose[name] for name in self.drawn_by])
            keys = mixed(content, hash_columns([loose[name] for name in (LABEL, DAY) if name in loose.schema.names]))
            draws[np.array(hashes.is_null())] = _uniform(mixed(keys, repeats.number(content, keys)))
        return draws

    def _sampled(self, batch: pa.RecordBatch) -> pa.RecordBatch:
        """Keep a share of the training rows without a click, with weights that make up for the others.

        Shifting the intercept by `log(share)` instead, as for logistic regression, would be wrong for a mixture.
        A second sample, for levelling, stands for the rows that are left out.
        """
        share, second = self.keep_negatives, min(self.keep_negatives, 1 - self.keep_negatives)
        parts, weights = batch[PART].to_numpy(), batch[WEIGHT].to_numpy()
        draws = batch[DRAW].to_numpy().view(np.int64)
        draws = _uniform(mixed(draws, hash_columns([batch[name] for name in (*self.sampled_by, LABEL)])))
        is_sampled = (parts == TRAINING) & ~np.array(batch[LABEL])
        is_left_out = is_sampled & (draws >= share)
        factors = np.select([is_left_out, is_sampled], [(1 - share) / second, 1 / share], 1.0)
        batch = with_columns(batch, {WEIGHT: weights * factors, PART: np.where(is_left_out, LEVELLING, parts)})
        return batch.filter(~is_sampled | (draws < share + second))


def validation_dealer(drawn_by: Sequence[str], promotion_below: float) -> Dealer:
    """For a separate validation set."""
    return Dealer(drawn_by, promotion_below, 1.0, undated=NO_DAY)


@dataclass
class _Repeats:
    """Numbers the repeats of a key within each run of rows with equal content, across batches."""

    content: int | None = None  # of the last run so far
    counts: dict[int, int] = field(default_factory=dict)  # of its keys

    def number(self, content: NDArray[np.int64], keys: NDArray[np.int64]) -> NDArray[np.int64]:
        runs = np.cumsum(np.insert(content[1:] != content[:-1], 0, content[0] != self.content))
        order = np.lexsort((keys, runs))
        starts = np.flatnonzero(np.insert((np.diff(keys[order]) != 0) | (np.diff(runs[order]) != 0), 0, True))
        numbers = np.empty(len(keys), np.int64)
        numbers[order] = ranks_within(np.diff(starts, append=len(keys)))
        for key, count in self.counts.items():
            numbers[(runs == 0) & (keys == key)] += count
        in_last_run = runs == runs[-1]
        counts = dict(zip(keys[in_last_run].tolist(), (numbers[in_last_run] + 1).tolist(), strict=True))
        self.content, self.counts = content[-1], counts if runs[-1] else self.counts | counts
        return numbers


def _uniform(hashes: NDArray[np.int64]) -> NDArray[np.float64]:
    return hashes % 2**40 / 2**40
