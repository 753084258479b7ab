"""Which of the promotion check's reasons apply to a run."""

from dataclasses import replace

from lsplm_spark.model.assessment import Assessment
from lsplm_spark.model.drift import changes, emptied_columns
from lsplm_spark.model.training import Metrics, Volume
from lsplm_spark.model.verdict import Verdict
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.workflows.parts.live import Live, is_newer
from lsplm_spark.workflows.parts.remembered import is_same_source
from lsplm_spark.workflows.parts.run import Run
from lsplm_spark.workflows.publish.promotion import below_the_floor, too_few, too_good, unusual_day, worse_than_live

_BACKFILL = "the live model was trained on later days"
_RECENT_DAYS = 14
_PERFECT = 0.99  # in AUC


def judge(run: Run, found: Assessment | None) -> Verdict:
    version, limits = run.live_version, run.config.gate
    if version and is_newer(run.store, version, run.split.last_day):
        return Verdict([_BACKFILL])
    refusals = _of_the_day(run) + (below_the_floor(found.for_promotion, limits) if found else [])
    warnings = [] if found else ["There is no validation set, so the model's quality was not checked."]
    if version is None:
        if found and (found.for_promotion.auc or 0) > _PERFECT:
            refusals.append("it ranks almost perfectly, as when a column gives the label away")
        return Verdict([], warnings + [f"The store's first model goes live although {reason}." for reason in refusals])
    if run.live is None:
        remedy = "roll back, or promote a version, with `lsplm models`"
        return Verdict([*refusals, f"the live version {version} is damaged, so nothing could be compared ({remedy})"])
    if found is None:
        return Verdict(refusals, warnings)
    return Verdict(refusals + _against(run, run.live, found), _warnings(run, run.live, found))


def deciding_figures(found: Assessment) -> dict[str, Metrics]:
    """On the check's rows. Where there is a "finished" model, the "candidate" is that model before its finish."""
    if not found.against_live:
        return {"candidate": found.for_promotion.metrics()}
    (candidate, live), *finished = found.against_live
    figures = {"candidate": candidate} | ({"finished": finished[0][0]} if finished else {}) | {"live": live}
    return {name: ranking.metrics() for name, ranking in figures.items()}


def recent_volumes(run: Run) -> dict[str, Volume]:
    """Each model hands them on, so that a short window has some days to go by."""
    earlier = run.live.run.volumes if run.live and _same_rows(run.live.data, run.split.data) else {}
    return dict(sorted((earlier | run.split.volumes).items())[-max(_RECENT_DAYS, len(run.split.days)) :])


def _of_the_day(run: Run) -> list[str]:
    split = run.split
    if not (day := split.last_day):
        return []
    others = [volume for other, volume in recent_volumes(run).items() if other != day]
    return unusual_day(day, split.volumes.get(day, Volume(0, 0.0)), others, run.config.gate)


def _same_rows(first: Data, second: Data) -> bool:
    return is_same_source(first.train, second.train) and (first.where, first.label) == (second.where, second.label)


def _against(run: Run, live: Live, found: Assessment) -> list[str]:
    limits, reasons = run.config.gate, too_few(found.for_promotion, run.config.gate)
    if found.against_live:
        *unfinished, published = found.against_live  # before its finish, the candidate has had one day less
        worse = [worse_than_live(*pair, limits, handicap=0.5 / len(run.split.days)) for pair in unfinished]
        reasons += next(filter(None, [*worse, worse_than_live(*published, limits)]), [])
    before = live.run.validation.auc or next((theirs.auc for _, theirs in found.against_live), None)
    reasons += too_good(found.for_promotion.auc or 0, before, limits) if before else []
    if found.health_for_live and not limits.allow_empty_columns:
        emptied = [name for name in emptied_columns(live.run, found.health_for_live) if name in found.health.missing]
        reasons += [f'the column "{name}" has become empty (gate.allow_empty_columns)' for name in emptied]
    return reasons


def _warnings(run: Run, live: Live, found: Assessment) -> list[str]:
    warnings = []
    if not found.against_live:
        warnings.append("The live model was not compared: it cannot score the validation set, or may have seen it.")
    if health := found.health_for_live:
        health = replace(health, unseen={}) if live.seen is None else health
        warnings += changes(live.run, run.split.last_day, health, "the live model")
    return warnings
