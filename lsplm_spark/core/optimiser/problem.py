"""One stage of training: what is minimised, and the clock and the count of passes that all stages share."""

import time
from collections.abc import Callable
from dataclasses import dataclass, field

from lsplm_spark.core.layout import Layout
from lsplm_spark.core.optimiser.objective import Evaluation, Objective, Query
from lsplm_spark.core.optimiser.penalty import Penalty
from lsplm_spark.core.optimiser.progress import Progress
from lsplm_spark.core.optimiser.strengths import Strengths
from lsplm_spark.core.optimiser.vocabulary import Vocabulary
from lsplm_spark.core.settings import Settings

Watcher = Callable[[Progress], None]


@dataclass
class Problem:
    objective: Objective
    vocabulary: Vocabulary
    layout: Layout
    settings: Settings
    progress: Progress
    watch: Watcher  # called after each iteration
    steered: bool = False  # whether learnt penalties go on moving
    _clock: float = field(default_factory=time.perf_counter)

    def evaluate(self, query: Query) -> Evaluation:
        found = self.objective(query)
        before = self._clock
        self._clock = time.perf_counter()
        self.progress.passes += 1
        self.progress.seconds += self._clock - before
        self.vocabulary = found.vocabulary or self.vocabulary
        self.progress.ids = self.vocabulary.ids if self.vocabulary.partial else None
        return found

    def penalty(self, strengths: Strengths | None) -> Penalty:
        if strengths is None:
            return Penalty.of(self.settings, self.layout, self.vocabulary.roles)
        return strengths.penalty(self.vocabulary, self.layout)

    @property
    def out_of_time(self) -> bool:
        return self.progress.seconds >= 60 * (self.settings.max_minutes or float("inf"))
