"""Whether new scores may replace earlier ones, judged by how far their input is from what training saw.

A column counts as far as the model relies on it, and a small input proves nothing.
"""

import re
from dataclasses import dataclass

from lsplm_spark.core.layout import Role
from lsplm_spark.features.column import Column, Kind
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.metrics.column_health import Health, ValueCounts
from lsplm_spark.metrics.drift import changes, usual_health
from lsplm_spark.metrics.verdict import Verdict
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.record import RunRecord

ENOUGH_ROWS, _ENOUGH_SESSIONS = 100, 20
TELLING, DECISIVE = 0.05, 0.25  # shares of the model's lead over a constant prediction
_UNUSUAL_MEAN, _IMPLAUSIBLE_MEAN = 2.0, 5.0  # times the click rate in training, or that much below it
_MOST = 0.9
_SLOT = re.compile(r"(?i)(^|[\W_])(pos|position|slot|rank)($|[\W_])")


@dataclass(frozen=True)
class Limits:
    """Shares of a column's values at which it counts as broken."""

    rise: float  # in missing values, or in numbers outside the usual range
    nearly_all: float
    may_be_constant: bool


IMPRESSIONS = Limits(rise=0.5, nearly_all=0.98, may_be_constant=False)
# A table of users or items counts each once, and so holds far more of the rare ones than a log does.
CATALOGUE = Limits(rise=0.9, nearly_all=1.0, may_be_constant=True)


@dataclass(frozen=True)
class Spread:
    """Of some scores. Those of batches add up."""

    total: float
    lowest: float
    highest: float

    def __add__(self, other: "Spread") -> "Spread":
        return Spread(self.total + other.total, min(self.lowest, other.lowest), max(self.highest, other.highest))


def judge_scores(
    model: Artifact, run: RunRecord, day: str | None, counts: ValueCounts, spread: Spread, usual_mean: float | None
) -> Verdict:
    """`usual_mean` is None where the scores are no click probabilities."""
    mean = spread.total / counts.rows
    health = counts.health(model.encoder)
    factor = max(mean / usual_mean, usual_mean / max(mean, 1e-300)) if usual_mean else 1.0
    is_ample = counts.rows >= ENOUGH_ROWS and counts.sessions >= _ENOUGH_SESSIONS
    verdict = judge_columns(model.encoder, run, day, counts, IMPRESSIONS)
    verdict += Verdict(warnings=[*changes(run, day, health, "the model"), *_unknown_columns(run, health)])
    has_features = len(model.ids) > 1
    if is_ample and has_features and spread.lowest == spread.highest:
        verdict += Verdict([f"all {counts.rows:,} scores are equal"])
    if factor > _UNUSUAL_MEAN:
        finding = f"mean score is {mean:.3g}, and the click rate in training was {usual_mean:.3g}"
        is_refused = is_ample and factor > _IMPLAUSIBLE_MEAN
        verdict += Verdict([f"the {finding}"]) if is_refused else Verdict([], [f"The {finding}. Check the input."])
    return verdict


def judge_columns(encoder: Encoder, run: RunRecord, day: str | None, counts: ValueCounts, limits: Limits) -> Verdict:
    now = counts.health(encoder)
    usual = usual_health(run, day)
    faults = {}
    for column in encoder.inputs:
        is_ample = counts.rows >= ENOUGH_ROWS and (counts.sessions >= _ENOUGH_SESSIONS or not column.common)
        if is_ample and column.name in run.reliance and (fault := _fault(column, run, now, usual, limits)):
            faults[column.name] = fault
    if sum(max(run.reliance[name], 0) for name in faults) >= TELLING:
        return Verdict(list(faults.values()))
    return Verdict()


def _fault(column: Column, run: RunRecord, now: Health, usual: Health, limits: Limits) -> str | None:
    name = column.name
    missing, missing_before = now.missing[name], usual.missing[name]
    if missing > missing_before + limits.rise or (missing >= limits.nearly_all and missing_before < _MOST):
        return f'{missing:.0%} of the values in "{name}" are missing, against {missing_before:.0%} in training'
    unseen = now.unseen[name]
    unseen_before = usual.unseen.get(name, 1.0)
    is_mostly_known = unseen_before < (1 - missing_before) / 2  # or turnover alone could leave no known value
    if is_mostly_known and unseen and unseen + missing >= limits.nearly_all - 1e-9:
        return f'{unseen:.0%} of the values in "{name}" are unseen, against the usual {unseen_before:.0%}'
    if now.outside.get(name, 0) > limits.rise * (1 - missing_before):
        low, high = run.ranges[name]
        return f'{now.outside[name]:.0%} of the numbers in "{name}" lie outside the usual {low:.6g} to {high:.6g}'
    has_become_constant = now.commonest[name] == 1 and usual.commonest.get(name, 1.0) < _MOST
    if has_become_constant and run.reliance[name] >= DECISIVE and not (limits.may_be_constant or _is_fixed(column)):
        return f'"{name}" holds one value only'
    return None


def _is_fixed(column: Column) -> bool:
    """Candidates are usually scored as if all were shown in one slot, at one time."""
    return column.role is Role.POSITION or column.kind is Kind.TIME or bool(_SLOT.search(column.name))


def _unknown_columns(run: RunRecord, health: Health) -> list[str]:
    """Of those that the record says nothing about."""
    return [
        f'The model knows none of the values in "{name}". Check the job that writes this column.'
        for name, share in health.unseen.items()
        if share > 0 and share + health.missing[name] > 1 - 1e-9 and name not in run.unseen
    ]
