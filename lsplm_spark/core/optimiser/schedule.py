"""The schedule of the default fit: how many rows each epoch takes, at what rate, and when a stage ends.

Each stage has the same four steps, and `schedule_for` gives their lengths.

1. **Search**: epochs of SGD at `SEARCH_RATE`, which learn the weights and their L2 penalties.
2. **Decay**: one epoch for each of a few falling rates, which removes the noise of the search.
3. **Prune**: L1 and L2,1 are chosen, and remove weights.
4. **OWL-QN**, the paper's optimiser.
"""

from dataclasses import dataclass, replace
from math import inf

from lsplm_spark.core.optimiser.vocabulary import Vocabulary

SEARCH_RATE = 2.0
_CONTINUED_RATE = 1.0  # the most for a stage that goes on from the weights of the one before
_WARM_START_RATE = 0.5  # longer steps would undo what the live model knows of days that have left the window
FIRST_UPDATE = 2  # before this epoch, the weights are too far from learnt to say anything of their penalties
_SAMPLE_ROWS = 500_000  # a sample has at least so many, and one for each feature, or its rows cost less than its state
_LEAST_SAMPLE = 1 / 32  # of a very large log
_BASELINE_SEARCH = 5  # epochs; logistic regression then ends within about 0.2% of its best loss


@dataclass(frozen=True)
class Schedule:
    search_epochs: float  # at most; the search ends sooner when the validation loss stalls
    decay_rates: tuple[float, ...]
    decay_share: float  # of the rows, in each of those epochs
    decay_learns_penalties: bool
    iterations: float  # of OWL-QN, at most; it too ends when the validation loss stalls
    search_share: float = 1.0  # of the rows, in each epoch
    max_rate: float = inf  # it caps all rates, where the weights are trained already

    @property
    def starts_trained(self) -> bool:
        return self.max_rate < inf

    def for_warm_start(self) -> "Schedule":
        """The penalties get one update a night, so that one faulty day cannot undo those of many."""
        return replace(self, search_epochs=FIRST_UPDATE + 1, decay_learns_penalties=False, max_rate=_WARM_START_RATE)

    def for_dropout(self) -> "Schedule":
        return replace(self, max_rate=_CONTINUED_RATE)

    def for_finish(self, after_warm_start: bool) -> "Schedule":
        """No rows are held out any more, so the penalties stay as they are."""
        max_rate = _WARM_START_RATE if after_warm_start else _CONTINUED_RATE
        return replace(self, search_epochs=0, decay_learns_penalties=False, max_rate=max_rate)

    def for_baseline(self) -> "Schedule":
        """Shorten it for the logistic regression that regions grow from, unless the log is small."""
        if self.iterations == inf:
            return self
        return replace(self, search_epochs=_BASELINE_SEARCH, iterations=0)


# By the least number of samples that a log holds. The more rows a feature has, the fewer passes it needs.
# fmt: off
_SCHEDULES = {
    #            search  decay                                               OWL-QN
    #            epochs  rates                             share  penalties  iterations
    0:  Schedule(inf,    (1, 1, .5, .5, .25, .25, .125),   1,     True,      inf),
    2:  Schedule(inf,    (1, .5),                          1,     False,     9),
    24: Schedule(inf,    (2, 1, .5, .125),                 1 / 3, False,     0),
}
# fmt: on


def schedule_for(vocabulary: Vocabulary, has_budget: bool) -> Schedule:
    """Choose the schedule for a log, whose vocabulary is in its units."""
    samples = vocabulary.rows / max(_SAMPLE_ROWS, len(vocabulary.ids))
    schedule = _SCHEDULES[max(least for least in _SCHEDULES if least <= samples)]
    if has_budget or vocabulary.partial:  # only OWL-QN's optimality checks meet a budget, or admit further features
        schedule = replace(schedule, iterations=inf)
    return replace(schedule, search_share=max(1 / max(int(samples), 1), _LEAST_SAMPLE))
