"""Choosing the overlaps and crosses that would add to a model."""

from dataclasses import dataclass
from math import log, sqrt

from lsplm_spark.features.column import Kind
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.pipeline.prepare.training_set import TrainingSet
from lsplm_spark.pipeline.search.candidates import Candidate, Candidates
from lsplm_spark.pipeline.search.gains import Gain, Residuals
from lsplm_spark.pipeline.search.sample import Sample

_LEAST_GAIN = 1e-3  # of the loss
_SURPRISE = 1.0  # standard errors beyond the most that so many tries reach by chance
_MOST, _RUNNERS_UP = 8, 24  # of a kind that are chosen, and that are measured again after each choice


@dataclass(frozen=True)
class Combination:
    kind: Kind  # a cross or an overlap
    sources: tuple[str, ...]
    gain: float  # the share of the held-out rows' loss
    features: int  # that it has in the rows searched

    @property
    def key(self) -> str:
        """In `[features]`."""
        return "crosses" if self.kind is Kind.CROSS else "overlaps"


def search(data: TrainingSet, model: Artifact, triples: bool) -> list[Combination]:
    """`model` has learnt penalties, and has not seen the rows for early stopping."""
    sample = Sample.of(data, model)
    if not 0 < sample.trained < len(sample.logits):
        return []
    candidates, residuals = Candidates(sample, model), Residuals(sample, sample.logits)
    # An overlap has a dozen weights, so it hardly costs anything even where it repeats much of what another says.
    overlaps = list(candidates.overlaps())
    ranked = _ranked(overlaps, residuals, candidates.allowance, len(overlaps))
    taken = ranked[: min(_MOST, int(candidates.allowance))]
    for each, _ in taken:
        residuals = residuals.after(each.first, each.second, residuals.gain_of(each.first, each.second))
    found = [Combination(each.kind, each.sources, gain.share, gain.features) for each, gain in taken]
    return found + _crosses(candidates, residuals, candidates.allowance - len(found), triples)


def _crosses(candidates: Candidates, residuals: Residuals, allowance: float, triples: bool) -> list[Combination]:
    """One by one, each for what it adds to the earlier ones."""
    waiting = list(candidates.pairs())
    tried, chosen = len(waiting), list[Combination]()
    while len(chosen) < _MOST and (ranked := _ranked(waiting, residuals, allowance, tried)):
        best, gain = ranked[0]
        waiting = [candidate for candidate, _ in ranked[:_RUNNERS_UP] if not candidate.is_same_as(best)]
        after = residuals.after(best.first, best.second, gain)
        if (measured := 1 - after.loss / residuals.loss) < _LEAST_GAIN:
            continue
        chosen.append(Combination(best.kind, best.sources, measured, gain.features))
        residuals, allowance = after, allowance - best.entries
        if triples and len(best.sources) == 2:
            more = list(candidates.triples(best))
            waiting, tried = waiting + more, tried + len(more)
    return chosen


def with_combinations(spec: FeatureSpec, found: list[Combination]) -> FeatureSpec:
    named = spec.model_dump(exclude_unset=True)
    for combination in found:
        named[combination.key] = [*named.get(combination.key, []), list(combination.sources)]
    return FeatureSpec(**named)


def _ranked(
    waiting: list[Candidate], residuals: Residuals, allowance: float, tried: int
) -> list[tuple[Candidate, Gain]]:
    """Those that are affordable and clearly gain enough, best first."""
    needed = sqrt(2 * log(tried or 1)) + _SURPRISE
    gains = [(each, residuals.gain_of(each.first, each.second)) for each in waiting if each.entries <= allowance]
    worthwhile = [
        (each, gain)
        for each, gain in gains
        if gain.share >= _LEAST_GAIN and gain.z >= needed and gain.features >= each.fewest_features
    ]
    return sorted(worthwhile, key=lambda pair: -pair[1].share)
