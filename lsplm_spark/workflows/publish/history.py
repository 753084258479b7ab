"""Tonight's days beside those that the live model remembers."""

import logging
from dataclasses import replace

from lsplm_spark.metrics.verdict import Verdict
from lsplm_spark.model.days import UNDATED, Day
from lsplm_spark.pipeline.prepare.training_set import TrainingSet
from lsplm_spark.workflows.checks.window import Fault, Finding, unusual_days
from lsplm_spark.workflows.parts.run import Run

log = logging.getLogger(__name__)

_RECENT_DAYS = 14
_USED = 0.01  # of the live model's lead over a constant prediction
_NAMED = 4  # findings


def window_days(run: Run, data: TrainingSet) -> dict[str, Day]:
    days = dict(run.split.volumes)
    for number, name in enumerate(run.split.days or [UNDATED]):
        days.setdefault(name, Day(0, 0.0, 0.0))  # `data.where` may leave none of a day's rows
        if number in data.days:
            days[name] = days[name].with_columns(data.days[number], data.encoder)
    return days


def accepted_days(run: Run) -> dict[str, Day]:
    """Those that went live, by passing the check or because a person let them through."""
    live, data = run.live, run.split.data
    if not (live and live.has_label_of(data) and live.data.weight == data.weight):
        return {}
    excluded = {day.isoformat() for day in data.exclude_days}
    is_dated = bool(run.split.days)
    return {name: day for name, day in live.run.days.items() if (name != UNDATED) == is_dated and name not in excluded}


def days_to_remember(run: Run, data: TrainingSet, gain: float | None) -> dict[str, Day]:
    """Each model hands them on, so that a short window has some days to go by. `gain` is that on the newest one."""
    days = accepted_days(run)
    for name, day in window_days(run, data).items():
        earlier = days[name].gain if name in days else None
        is_newest = name == (run.split.last_day or UNDATED)
        days[name] = replace(day, gain=gain if is_newest and gain is not None else earlier)
    return dict(sorted(days.items())[-max(_RECENT_DAYS, len(run.split.days)) :])


def judge_window(run: Run, data: TrainingSet) -> Verdict:
    refusing, warning = list[Finding](), list[Finding]()
    for finding in unusual_days(window_days(run, data), accepted_days(run), run.config.gate):
        if _refuses(finding, run):
            refusing.append(finding)
        elif run.live_version is None or finding.fault is Fault.MISSING:
            warning.append(finding)
    warnings = [f"Check the data: {_listed(warning)}."] if warning else []
    if not refusing:
        return Verdict([], warnings)
    is_of_some_days = run.split.days and any(finding.fault is not Fault.LEAK for finding in refusing)
    remedy = "; mend such a day, or list it in data.exclude_days" if is_of_some_days else ""
    return Verdict([_listed(refusing) + remedy], warnings)


def announce_doubts(run: Run, data: TrainingSet) -> None:
    """Training goes on, so that there is a model to promote if the change in the data is meant."""
    for refusal in judge_window(run, data).refusals:
        log.warning("This model will not go live: %s.", refusal)


def _refuses(finding: Finding, run: Run) -> bool:
    """A store's first model has none to displace, and a column that the live model hardly uses does no harm."""
    reliance = run.live.run.reliance if run.live else {}
    if finding.fault is Fault.LEAK:  # a live model may rely on such a column from before days were remembered
        is_remembered = any(day.columns for day in accepted_days(run).values())
        return is_remembered or not (run.live and finding.column in run.live.model.encoder.by_name)
    if run.live_version is None:
        return False
    if finding.fault is Fault.EMPTY:
        return not run.config.gate.allow_empty_columns
    return reliance.get(finding.column or "", 1.0) >= _USED


def _listed(findings: list[Finding]) -> str:
    """The newest day first."""
    named = sorted(findings, key=lambda finding: finding.day, reverse=True)[:_NAMED]
    rest = sorted({finding.day for finding in findings if finding not in named} - {UNDATED})
    return "; ".join(map(str, named)) + (f"; and more on {', '.join(rest[-7:])}" if rest else "")
