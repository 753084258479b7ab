"""Training under learnt penalties: logistic regression, then the regions, then the finish on the newest rows."""

from collections.abc import Callable
from dataclasses import dataclass, field, replace

import numpy as np

from lsplm_spark.core.census import Census
from lsplm_spark.core.layout import Layout, Role, Rows, Weights
from lsplm_spark.core.objective import Objective
from lsplm_spark.core.problem import Problem, Watcher
from lsplm_spark.core.progress import Iterate, Progress, Solution, StopReason
from lsplm_spark.core.rounds import run_rounds
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.solver import Solver
from lsplm_spark.core.start import Parent, cold_start, grown_from, warm_start
from lsplm_spark.core.steering import new_value_shares
from lsplm_spark.core.strengths import SHARED, Strengths

_LINEAR_ROUNDS, _MOST_ROUNDS = 3, 40
_WARM = 2.0  # a warm start's first steps are this much shorter
# Regions must lower the validation loss by this many nats and by this share, or the gain could be chance.
_CONVINCING, _WORTHWHILE = 4.0, 3e-4


@dataclass(frozen=True)
class _Stage:
    name: str
    census: Census
    layout: Layout
    start: Callable[[], tuple[Rows, Weights]]
    strengths: Strengths
    slowdown: float = 1.0
    iterations: int | None = None  # after the rounds; only the finish has a set number


@dataclass
class Stages:
    objective: Objective
    census: Census
    settings: Settings
    watch: Watcher
    parent: Parent | None = None
    checkpoint: Progress | None = None
    _done: list[Solution] = field(default_factory=list)

    def run(self) -> Solution:
        census, objective = self.census, self.objective
        if census.finish and not all(0 < part.clicks < part.energy[0] for part in (census.training, census.validation)):
            self.census = replace(census.with_validation_rows(), finish=False)  # a part lacks a class
            self.objective = lambda query: objective(replace(query, finishing=True))
        best = linear = self._logistic_regression()
        can_judge = self.census.validation.energy[0] > 0
        if self.settings.regions > 1 and can_judge and linear.stop_reason is not StopReason.TIME_LIMIT:
            mixture = self._regions(linear)
            needed = max(_CONVINCING, _WORTHWHILE * linear.best.validation_loss)
            best = mixture if linear.best.validation_loss - mixture.best.validation_loss > needed else linear
        final = replace(self._finish(best), forecast=best, stop_reason=best.stop_reason) if self.census.finish else best
        if any(stage.stop_reason is StopReason.TIME_LIMIT for stage in self._done):
            final = replace(final, stop_reason=StopReason.TIME_LIMIT)
        return replace(final, passes=self._done[-1].passes, baseline=linear if self.settings.regions > 1 else None)

    def _logistic_regression(self) -> Solution:
        """Where many values of a column are new, it is fitted with and without dropout, and the better one wins."""
        census, layout = self._census_for(Layout(1)), Layout(1, position=self.census.position)
        strengths = (self.parent and self.parent.baseline_strengths) or Strengths.first(census.column_count)
        shares, plain = new_value_shares(census), replace(strengths, dropout=0 * strengths.dropout)
        first = self._fit(_Stage("Logistic regression", census, layout, lambda: cold_start(census, layout, 0), plain))
        if not shares.any() or first.stop_reason is StopReason.TIME_LIMIT:
            return first
        name, dropping = "Logistic regression with dropout", replace(strengths, dropout=shares)
        second = self._fit(_Stage(name, census, layout, lambda: (first.best.rows, first.best.weights), dropping, _WARM))
        return min(first, second, key=lambda solution: solution.best.validation_loss)

    def _regions(self, linear: Solution) -> Solution:
        census, layout, seed = self.census, self.settings.layout(self.census.position), self.settings.seed
        parent, learnt = self.parent, linear.best.strengths
        assert learnt is not None
        if parent and parent.layout.regions == layout.regions:
            strengths = replace(parent.strengths or learnt, dropout=learnt.dropout)
            return self._fit(
                _Stage("LS-PLM", census, layout, lambda: warm_start(census, layout, seed, parent), strengths, _WARM)
            )
        l2 = Strengths.first(census.column_count).l2
        l2[:, SHARED] = learnt.l2[:, SHARED]
        start = linear.best.rows, linear.best.weights
        return self._fit(
            _Stage("LS-PLM", census, layout, lambda: grown_from(census, layout, seed, *start), replace(learnt, l2=l2))
        )

    def _finish(self, forecast: Solution) -> Solution:
        """With no rows left to stop early on, it takes as many iterations as the patience allows without a gain."""
        best, census = forecast.best, self._census_for(forecast.layout).with_validation_rows()
        assert best.strengths is not None
        start = best.rows, best.weights
        return self._fit(
            _Stage("Finish", census, forecast.layout, lambda: start, best.strengths, _WARM, self.settings.patience)
        )

    def _census_for(self, layout: Layout) -> Census:
        """As a rival to the regions, logistic regression may use the columns that they use in the gate alone."""
        if layout.regions == self.settings.regions:
            return self.census
        return replace(
            self.census, roles=np.where(self.census.roles == Role.GATE, np.int8(Role.BOTH), self.census.roles)
        )

    def _fit(self, stage: _Stage) -> Solution:
        """A stage that the checkpoint has been through is not run again."""
        saved, place, finishing = self.checkpoint, len(self._done), stage.iterations is not None
        if saved and place < len(saved.earlier):
            self._done.append(saved.earlier[place])
            return self._done[-1]
        if not (saved and place == len(saved.earlier)):
            start = Iterate(0, *stage.start(), 0.0, stage.strengths)
            passes, seconds = (self._done[-1].passes, self._done[-1].iterations[-1].seconds) if self._done else (0, 0.0)
            saved = Progress(start, start, stage.name, earlier=list(self._done), passes=passes, seconds=seconds)
        problem = Problem(
            (lambda query: self.objective(replace(query, finishing=True))) if finishing else self.objective,
            *(stage.census, stage.layout, self.settings, saved, self.watch),
            steered=not finishing,
        )
        rounds = _LINEAR_ROUNDS if stage.layout.regions == 1 else _MOST_ROUNDS
        run_rounds(problem, stage.slowdown, min(rounds, (self.settings.max_iter + 1) // 2))
        if stage.iterations:
            most = min(self.settings.max_iter, (saved.handed_over or 0) + stage.iterations)
            problem.settings = self.settings.model_copy(update={"max_iter": most})
        self._done.append(Solver(problem).run())
        return self._done[-1]
