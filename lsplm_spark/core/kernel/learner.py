"""A task's part in a round: it learns from its blocks on a copy of the weights, and says what it found."""

from dataclasses import dataclass, replace
from math import ceil

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.core.kernel.blocks import LabelledBlock
from lsplm_spark.core.kernel.compiled import compiled
from lsplm_spark.core.kernel.mixture import terms_of
from lsplm_spark.core.kernel.numbering import SplitBlock
from lsplm_spark.core.kernel.online import CHUNK, CURVATURE, L2, STEP, TINY, WEIGHT, learn, new_scratch
from lsplm_spark.core.kernel.simd import aligned_zeros
from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.packing import Packed, Packing

ENOUGH_ROWS = 250_000  # for a task to learn from in a round; from fewer it learns too little by itself
_PAUSES = 8  # in a task's pass; each renews the steps and adds the weights to their mean
_RECENCY = 4  # a task returns that mean, which is less noisy than its last weights; this favours the later ones
_RUN = 16  # neighbouring sessions that are learnt in a row, since a jump in memory costs as much as one of them
_LEAST_L2 = 0.25  # as the steps take it; a weight with hardly any penalty, such as an intercept, would jump about


@dataclass(frozen=True)
class Round:
    """What a task needs, beside the weights, to learn from its own blocks."""

    curvature: Packed  # of the training loss, as the round before found it
    energy: NDArray[np.float32]  # (rows,) Σ weight·value²; a feature pays its L2 in instalments, as this is used up
    l2: NDArray[np.float32]  # (kinds, width); zero for a weight that may not be used
    kinds: NDArray[np.integer]  # (rows,)
    rate: float
    tasks: int
    seed: tuple[int, ...]
    turn: int | None = None  # where a task with many rows may learn from a sample; each turn takes other rows


@dataclass(frozen=True)
class Lesson:
    """What tasks found in a round, as sums over them."""

    moments: Packed  # each task's change of a weight, times the curvature that it met there
    curvature: Packed  # of the training loss
    slope: Packed  # of the validation loss, at the weights that the round began with

    @property
    def change(self) -> Packed:
        """The tasks' mean, in which each counts by how much it saw of a weight."""
        return np.divide(self.moments, self.curvature, out=np.zeros_like(self.moments), where=self.curvature > 0)

    def as_matrix(self) -> NDArray[np.float32]:
        """It travels and is added up as a gradient is."""
        return np.vstack([self.moments, self.curvature, self.slope])

    @classmethod
    def from_matrix(cls, matrix: NDArray[np.float32]) -> "Lesson":
        return cls(*np.vsplit(matrix, 3))


class Learner:
    def __init__(self, packing: Packing, weights: Packed, plan: Round) -> None:
        self._packing, self._plan = packing, plan
        arrays = map(packing.tables, (weights, packing.look_up(plan.l2, plan.kinds), plan.curvature))
        widths = packing.layout.padded_width, 1
        self._copies = [_Copy(*each) for each in zip(*arrays, packing.split(plan.energy), widths, strict=True)]
        self._random = np.random.default_rng(plan.seed)
        self._since_a_pause = 0.0  # as a share of the task's pass
        self._given = self._learnt = 0.0  # the weight of its rows

    def learn(self, block: SplitBlock) -> Tally:
        """Each row's loss is from just before it was learnt. The block's sessions must be in no particular order."""
        plan, layout, rows = self._plan, self._packing.layout, block.wide
        every = 1 if plan.turn is None else max(int(plan.energy[0] / plan.tasks / rows.counts.mean() / ENOUGH_ROWS), 1)
        chunks = _chunks(rows.features.offsets, self._random, (plan.turn or 0) % every, every)
        share_of_the_pass = rows.row_weights.sum() * plan.tasks / plan.energy[0]
        stretches = np.array_split(chunks, max(ceil(_PAUSES * share_of_the_pass), 1))
        rate = plan.rate / np.sqrt(rows.counts.mean())  # an aggregated row's step is that much noisier
        wide, narrow = (copy.state for copy in self._copies)
        state = wide.reshape(-1, layout.padded_width), narrow.reshape(-1, 4)
        lanes = (0,) * layout.padded_width
        shape = terms_of(layout), np.eye(1, len(lanes), layout.linear, np.float32), lanes
        given = block.common, block.own, rows.clicked, rows.row_weights
        probability, likelihood = np.full((2, len(rows.clicked)), np.nan)
        for stretch in stretches:
            if not self._since_a_pause:
                for copy in self._copies:
                    copy.renew_steps(rate)
            learn(state, given, stretch, new_scratch(len(lanes)), (probability, likelihood), shape)
            self._since_a_pause += share_of_the_pass / len(stretches)
            if self._since_a_pause * _PAUSES > 3 / 4:  # a stretch is a little shorter than the time between two pauses
                self._pause()
        return self._tally(rows, probability, likelihood, every)

    def _tally(self, rows: LabelledBlock, probability: NDArray, likelihood: NDArray, every: int) -> Tally:
        """The rows that were learnt stand for all."""
        is_learnt = ~np.isnan(probability)
        weights = rows.row_weights * is_learnt
        self._given += float(rows.row_weights.sum())
        self._learnt += float(weights.sum())
        filled = (np.where(is_learnt, each, 0.5) for each in (probability, likelihood))
        return Tally.of(replace(rows, row_weights=weights * np.float32(every)), *filled)

    def lesson(self, slope: Packed) -> Lesson:
        self._pause()
        change = self._packing.joined(*(copy.change for copy in self._copies))
        curvature = self._packing.joined(*(copy.curvature for copy in self._copies))
        curvature *= np.float32(self._given / (self._learnt or 1))
        return Lesson(change * curvature, curvature, slope)

    def _pause(self) -> None:
        if self._since_a_pause:
            for copy in self._copies:
                copy.add_to_mean()
        self._since_a_pause = 0.0


class _Copy:
    """A task's own weights, of the wide features or of the narrow ones."""

    def __init__(self, weights: NDArray, l2: NDArray, before: NDArray, energy: NDArray, padded_width: int) -> None:
        self._start, self._l2, self._before = weights, l2, before
        count, self._width = weights.shape
        self.state = aligned_zeros(4 * count, padded_width).reshape(count, 4, padded_width)
        self.state[:, WEIGHT, : self._width] = weights
        self.state[:, L2, : self._width] = l2 / np.maximum(energy, TINY)[:, None]
        self._mean = weights.copy()
        self._averaged = np.zeros(count, np.float32)  # the curvature behind each feature's mean

    @property
    def change(self) -> NDArray[np.float32]:
        return self._mean - self._start

    @property
    def curvature(self) -> NDArray[np.float32]:
        return self.state[:, CURVATURE, : self._width]

    def renew_steps(self, rate: float) -> None:
        _renew_steps(self.state, np.float32(rate), self._l2, self._before, (0,) * self._width)

    def add_to_mean(self) -> None:
        _add_to_mean(self._mean, self._averaged, self.state, (0,) * self._width)


def _chunks(offsets: NDArray[np.int32], random: np.random.Generator, first: int, every: int) -> NDArray[np.int32]:
    """(chunks, 3): a session, and a range of its rows. A run's first chunks come together, and so do its second ones.

    It takes one in `every` of those groups, in a random order, and as many early chunks of sessions as late ones.
    """
    counts = -(-np.diff(offsets) // CHUNK)
    longest = np.maximum.reduceat(counts, np.arange(0, len(counts), _RUN))
    run = np.repeat(np.arange(len(longest)), longest)
    number = np.arange(len(run)) - (np.cumsum(longest) - longest)[run]
    order = random.permutation(np.flatnonzero((run + number) % every == first))
    return _spelt_out(run[order], number[order], offsets, counts)


@compiled
def _spelt_out(runs: NDArray, numbers: NDArray, offsets: NDArray, counts: NDArray) -> NDArray:
    chunks = np.empty((counts.sum(), 3), np.int32)
    filled = 0
    for group, number in enumerate(numbers):
        for session in range(runs[group] * _RUN, min((runs[group] + 1) * _RUN, len(counts))):
            if number < counts[session]:
                first, length = offsets[session], offsets[session + 1] - offsets[session]
                chunks[filled, 0] = session
                chunks[filled, 1] = first + number * length // counts[session]
                chunks[filled, 2] = first + (number + 1) * length // counts[session]
                filled += 1
    return chunks[:filled]


@compiled
def _renew_steps(state: NDArray, rate: np.float32, l2: NDArray, before: NDArray, lanes: tuple) -> None:
    """Adagrad's steps, scaled by the size that its L2 expects of a weight. One that may not be used has no L2."""
    for row in range(len(state)):
        for j in range(len(lanes)):
            stiffness = (l2[row, j] + np.float32(_LEAST_L2)) * (l2[row, j] + before[row, j] + state[row, CURVATURE, j])
            state[row, STEP, j] = rate / np.sqrt(stiffness) if l2[row, j] > 0 else np.float32(0)


@compiled
def _add_to_mean(mean: NDArray, averaged: NDArray, state: NDArray, lanes: tuple) -> None:
    """A feature's curvature is its clock, so one whose rows all come late in the pass still keeps what it learnt."""
    for row in range(len(mean)):
        now = np.float32(0)
        for j in range(len(lanes)):
            now += state[row, CURVATURE, j]
        share = np.float32(1) - (averaged[row] / now) ** _RECENCY if now > 0 else np.float32(0)
        averaged[row] = now
        for j in range(len(lanes)):
            mean[row, j] += share * (state[row, WEIGHT, j] - mean[row, j])
