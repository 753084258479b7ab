"""Training under learnt penalties: logistic regression, then the regions, then the finish on the newest rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace
from functools import partial

import numpy as np

from lsplm_spark.core.layout import Layout, Role, Rows, Weights
from lsplm_spark.core.optimiser.objective import Evaluation, Objective, Query
from lsplm_spark.core.optimiser.problem import Problem, Watcher
from lsplm_spark.core.optimiser.progress import Iterate, Progress, Solution, StopReason
from lsplm_spark.core.optimiser.rounds import run_rounds
from lsplm_spark.core.optimiser.solver import Solver
from lsplm_spark.core.optimiser.start import Parent, cold_start, grown_from, warm_start
from lsplm_spark.core.optimiser.steering import new_value_shares
from lsplm_spark.core.optimiser.strengths import SHARED, Strengths
from lsplm_spark.core.optimiser.units import in_raw_units, parent_in_units, units_of, vocabulary_in
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.settings import Settings

_LINEAR_ROUNDS, _MOST_ROUNDS = 3, 40
_WARM = 2.0  # a warm start's first steps are this much shorter
# Regions must lower the validation loss by this many nats and by this share, or the gain could be chance.
_CONVINCING, _WORTHWHILE = 4.0, 3e-4


@dataclass(frozen=True)
class _Stage:
    name: str
    layout: Layout
    start: Callable[[Vocabulary], tuple[Rows, Weights]]
    strengths: Strengths
    slowdown: float = 1.0
    iterations: int | None = None  # after the rounds; only the finish has a set number


@dataclass
class Stages:
    objective: Objective
    vocabulary: Vocabulary  # in raw units
    settings: Settings
    watch: Watcher
    parent: Parent | None = None
    checkpoint: Progress | None = None
    _done: list[Solution] = field(default_factory=list)

    def run(self) -> Solution:
        best = linear = self._logistic_regression()
        can_judge = self.vocabulary.validation.energy[0] > 0 and not self._is_pooled
        if self.settings.regions > 1 and can_judge and linear.stop_reason is not StopReason.TIME_LIMIT:
            mixture = self._regions(linear)
            needed = max(_CONVINCING, _WORTHWHILE * linear.best.validation_loss)
            best = mixture if linear.best.validation_loss - mixture.best.validation_loss > needed else linear
        if self.vocabulary.finish and not self._is_pooled:
            best = replace(self._finish(best), forecast=best, stop_reason=best.stop_reason)
        if any(stage.stop_reason is StopReason.TIME_LIMIT for stage in self._done):
            best = replace(best, stop_reason=StopReason.TIME_LIMIT)
        best = replace(best, passes=self._done[-1].passes, baseline=linear if self.settings.regions > 1 else None)
        return in_raw_units(units_of(self.vocabulary), best)

    @property
    def _is_pooled(self) -> bool:
        """Where a part lacks a class, all rows are trained on from the start."""
        vocabulary = self.vocabulary
        return vocabulary.finish and not all(
            0 < part.clicks < part.energy[0] for part in (vocabulary.training, vocabulary.validation)
        )

    def _logistic_regression(self) -> Solution:
        """Where many values of a column are new, it is fitted with and without dropout, and the better one wins."""
        layout = Layout(1, position=self.vocabulary.position)
        earlier = self.parent and self.parent.baseline_strengths
        strengths = earlier.inherited() if earlier else Strengths.first(self.vocabulary.column_count)
        shares = new_value_shares(self._view(layout, self._is_pooled))
        plain = replace(strengths, dropout=0 * shares)
        first = self._fit(
            _Stage("Logistic regression", layout, lambda vocabulary: cold_start(vocabulary, layout, 0), plain)
        )
        if not shares.any() or first.stop_reason is StopReason.TIME_LIMIT:
            return first
        name = "Logistic regression with dropout"
        dropping = replace(strengths, dropout=shares)
        second = self._fit(_Stage(name, layout, lambda _: (first.best.rows, first.best.weights), dropping, _WARM))
        return min(first, second, key=lambda solution: solution.best.validation_loss)

    def _regions(self, linear: Solution) -> Solution:
        layout = self.settings.layout(self.vocabulary.position)
        seed = self.settings.seed
        parent, learnt = self.parent, linear.best.strengths
        assert learnt is not None
        if parent and parent.layout.regions == layout.regions:
            strengths = replace((parent.strengths or learnt).inherited(), dropout=learnt.dropout)
            scaled = parent_in_units(self.vocabulary, parent)
            return self._fit(
                _Stage(
                    "LS-PLM", layout, lambda vocabulary: warm_start(vocabulary, layout, seed, scaled), strengths, _WARM
                )
            )
        l2 = Strengths.first(self.vocabulary.column_count).l2
        l2[:, SHARED] = learnt.l2[:, SHARED]
        start = linear.best.rows, linear.best.weights
        return self._fit(
            _Stage(
                "LS-PLM",
                layout,
                lambda vocabulary: grown_from(vocabulary, layout, seed, *start),
                replace(learnt, l2=l2),
            )
        )

    def _finish(self, forecast: Solution) -> Solution:
        """With no rows left to stop early on, it takes as many iterations as the patience allows without a gain."""
        best, iterations = forecast.best, self.settings.patience
        assert best.strengths is not None
        return self._fit(
            _Stage("Finish", forecast.layout, lambda _: (best.rows, best.weights), best.strengths, _WARM, iterations)
        )

    def _view(self, layout: Layout, pooled: bool) -> Vocabulary:
        """The vocabulary as a stage sees it. Logistic regression may use the columns that are for the gate alone."""
        vocabulary = vocabulary_in(units_of(self.vocabulary), self.vocabulary)
        if layout.regions == 1:
            vocabulary = replace(
                vocabulary, roles=np.where(vocabulary.roles == Role.GATE, np.int8(Role.BOTH), vocabulary.roles)
            )
        return vocabulary.with_validation_rows() if pooled else vocabulary

    def _evaluate(self, pooled: bool, query: Query) -> Evaluation:
        found = self.objective(replace(query, finishing=pooled, units=units_of(self.vocabulary)))
        if found.vocabulary is None:
            return found
        self.vocabulary = found.vocabulary
        return replace(found, vocabulary=self._view(query.layout, pooled))

    def _fit(self, stage: _Stage) -> Solution:
        """A stage that the checkpoint has been through is not run again."""
        saved = self.checkpoint
        place = len(self._done)
        finishing = stage.iterations is not None
        if saved and place < len(saved.earlier):
            self._done.append(saved.earlier[place])
            return self._done[-1]
        pooled = finishing or self._is_pooled
        vocabulary = self._view(stage.layout, pooled)
        objective = partial(self._evaluate, pooled)
        if not (saved and place == len(saved.earlier)):
            start = Iterate(0, *stage.start(vocabulary), 0.0, stage.strengths)
            passes, seconds = (self._done[-1].passes, self._done[-1].iterations[-1].seconds) if self._done else (0, 0.0)
            saved = Progress(start, start, stage.name, earlier=list(self._done), passes=passes, seconds=seconds)
        problem = Problem(objective, vocabulary, stage.layout, self.settings, saved, self.watch, steered=not finishing)
        rounds = _LINEAR_ROUNDS if stage.layout.regions == 1 else _MOST_ROUNDS
        run_rounds(problem, stage.slowdown, min(rounds, (self.settings.max_iter + 1) // 2))
        if stage.iterations:
            most = min(self.settings.max_iter, (saved.handed_over or 0) + stage.iterations)
            problem.settings = self.settings.model_copy(update={"max_iter": most})
        self._done.append(Solver(problem).run())
        return self._done[-1]
