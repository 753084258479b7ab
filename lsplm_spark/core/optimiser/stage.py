"""The loop of one stage: rounds if its penalties are learnt, and then the paper's optimiser.

It owns `Progress`, and lends the solver its history. It stops by its own rule, or when the solver can go no further.
"""

from collections.abc import Callable
from dataclasses import dataclass, replace

from lsplm_spark.core.kernel.tally import Tally
from lsplm_spark.core.optimiser.problem import Problem
from lsplm_spark.core.optimiser.progress import Iterate, Iteration, Measured, Progress, Solution, StopReason, Stride
from lsplm_spark.core.optimiser.rounds import begin_rounds, most_rounds, one_round
from lsplm_spark.core.optimiser.solver import Solver

Watcher = Callable[[Progress], None]  # called after each iteration

OPTIMISM = 3.0  # nats that the regions gain on the validation rows only because those steered their penalties
_NEGLIGIBLE = 1e-4  # the share of the validation loss that the paper's optimiser must gain within its patience
_WORTHWHILE = 5e-4  # the same after rounds, when all that is left to gain is a few tenths of a per cent
_ROUNDS_GAIN = 3e-3  # the same for rounds, which are noisier, and halve their steps when they stall
_ROUNDS_PATIENCE = 3
_HALVINGS = 4  # the rounds end with this one; shorter steps do no better than the paper's optimiser


def has_stalled(losses: list[float], patience: int, gain: float) -> bool:
    """The stopping rule: whether the last `patience` losses all failed to beat the earlier ones by the share `gain`."""
    earlier, recent = losses[:-patience], losses[-patience:]
    return bool(earlier) and min(recent) >= min(earlier) * (1 - gain)


@dataclass(frozen=True)
class Stage:
    name: str
    problem: Problem
    watch: Watcher
    halvings: int = 0  # of its first steps, where it starts from trained weights
    steered: bool = True  # whether learnt penalties move
    rival: Tally | None = None  # of the regions: logistic regression on the validation rows
    inherits: bool = False  # whether it starts from an earlier model

    def begin(self, start: Iterate, earlier: list[Solution]) -> Progress:
        stride = None
        if start.strengths:
            start, stride = begin_rounds(self.problem, start, self.halvings)
        return Progress(self.name, start, start, stride, earlier=earlier)

    def run(self, progress: Progress) -> Solution:
        """From the beginning, or from a checkpoint."""
        while progress.stride:
            self._round(progress, progress.stride)
            self.watch(progress)
        reason = self._descend(progress)
        return Solution(self.problem.layout, progress.best, progress.iterations, reason, self.problem.passes.count)

    def _round(self, progress: Progress, stride: Stride) -> None:
        outcome = one_round(self.problem, progress.latest, stride)
        self._record(progress, outcome.measured)
        progress.rounds += 1
        losses = self._losses(progress.iterations[1:])  # the first is from before any round
        halvings = stride.halvings + (not self.steered or has_stalled(losses, _ROUNDS_PATIENCE, _ROUNDS_GAIN))
        if halvings == _HALVINGS or progress.rounds >= most_rounds(self.problem) or self._is_out_of_time:
            progress.latest, progress.stride = outcome.handed_over(self.steered, self.inherits), None
        else:
            have_formed = self.rival is not None and outcome.measured.iterate.validation.beats(self.rival, OPTIMISM)
            progress.latest = outcome.onwards(self.steered, have_formed)
            progress.stride = replace(outcome.stride, halvings=halvings)

    def _descend(self, progress: Progress) -> StopReason:
        starts_trained = self.halvings > 0  # bold steps would make it forget what these rows do not show
        is_bold = progress.rounds > 0 and not starts_trained
        solver = Solver(self.problem, progress.latest, progress.history, progress.rounds, is_bold)
        if len(progress.iterations) == progress.rounds:
            self._record(progress, solver.begin())
            progress.best = progress.latest
        while (reason := self._limit_reached(progress)) is None:
            found = solver.advance()
            if found is StopReason.CONVERGED:
                return self._on_convergence(progress)
            if isinstance(found, StopReason):
                return found
            self._record(progress, found)
            if not self._is_worse(progress.latest, progress.best):
                progress.best = progress.latest
            self.watch(progress)
        return reason

    def _record(self, progress: Progress, measured: Measured) -> None:
        passes = self.problem.passes
        progress.latest = measured.iterate
        progress.iterations.append(Iteration.of(measured, passes.count, passes.seconds))
        progress.ids = passes.vocabulary.ids if passes.vocabulary.partial else None

    def _is_worse(self, latest: Iterate, best: Iterate) -> bool:
        """Learnt penalties are made for their optimum, so an earlier iterate must be better by more than chance."""
        if latest.strengths:
            return best.validation.beats(latest.validation)
        return latest.validation.loss > best.validation.loss

    def _on_convergence(self, progress: Progress) -> StopReason:
        if progress.latest.validation.loss * (1 - _NEGLIGIBLE) > progress.best.validation.loss:
            return StopReason.EARLY_STOPPED
        progress.best = progress.latest
        return StopReason.CONVERGED

    def _limit_reached(self, progress: Progress) -> StopReason | None:
        settings = self.problem.settings
        gain = _WORTHWHILE if progress.rounds else _NEGLIGIBLE
        if has_stalled(self._losses(progress.iterations[progress.rounds :]), settings.patience, gain):
            return StopReason.EARLY_STOPPED
        if progress.latest.number >= settings.max_iter:
            return StopReason.ITERATION_LIMIT
        return StopReason.TIME_LIMIT if self._is_out_of_time else None

    def _losses(self, records: list[Iteration]) -> list[float]:
        """Once the validation rows are trained on, nothing can show a gain, so the patience simply runs out."""
        if self.problem.pooled:
            return [0.0] * len(records)
        return [record.validation_logloss for record in records if record.validation_logloss is not None]

    @property
    def _is_out_of_time(self) -> bool:
        return self.problem.passes.seconds >= 60 * (self.problem.settings.max_minutes or float("inf"))
