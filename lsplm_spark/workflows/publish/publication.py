"""From a trained candidate to a stored version, and through the promotion check to the live pointer."""

from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lsplm_spark.features.working_columns import STOPPING, TRAINING
from lsplm_spark.model.assessment import Assessment
from lsplm_spark.model.drift import daily_unseen, usual_health
from lsplm_spark.model.fitted import Fit
from lsplm_spark.model.health import usual_ranges
from lsplm_spark.model.seen import SEEN
from lsplm_spark.model.store import REPORT, REPORT_PAGE, RESULT, as_json
from lsplm_spark.model.training import Metrics, RunRecord
from lsplm_spark.report.anonymity import anonymised
from lsplm_spark.report.content import Summary, build_report, summarise
from lsplm_spark.report.html import render_html
from lsplm_spark.spark.evaluate.assess import assess, assess_in_sample
from lsplm_spark.spark.evaluate.calibration import levelled
from lsplm_spark.spark.prepare.training_set import TrainingSet
from lsplm_spark.workflows.parts.remembered import remembered, without_secrets
from lsplm_spark.workflows.parts.run import Run
from lsplm_spark.workflows.publish.tracking import track
from lsplm_spark.workflows.publish.verdict import deciding_figures, judge, recent_volumes

_OVERTAKEN = "another version went live during the check (run again, or promote this one by hand)"


@dataclass(frozen=True)
class Candidate:
    fit: Fit
    data: TrainingSet
    parent: str | None  # the version that it started from
    seconds: float  # of optimisation
    trials: list[dict[str, Any]] = field(default_factory=list)


@dataclass(frozen=True)
class Result:
    """What `--json` prints and `result.json` holds."""

    model: str  # the version's folder
    version: str
    promoted: bool
    reason: str | None  # why not
    date: str | None
    parent: str | None
    left_out: dict[str, int]  # rows of the sources, by cause
    summary: Summary
    promotion: dict[str, Metrics]  # the figures that the check decided on
    seconds: dict[str, float]  # by stage
    settings: dict[str, Any]  # the `[model]` section
    warnings: list[str]
    trials: list[dict[str, Any]]  # of `tune`: the settings tried, each with its `logloss`

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self)
        summary, trials = facts.pop("summary"), facts.pop("trials")
        return facts | summary | ({"trials": trials} if trials else {})


def publish(run: Run, candidate: Candidate) -> Result:
    prepared_for, run, data = run.live_version, run.with_present_live(), candidate.data
    split, store, census, day, live = run.split, run.store, data.vocabulary.census, run.split.last_day, run.live
    fit, found = _levelled(candidate.fit, data, split.data.keep_negatives), None
    shown = replace(fit, model=anonymised(fit.model, data.vocabulary.values, [split.data.user, split.data.session]))
    if split.rows.validation:
        with run.with_live_columns(data) if live and live.version != prepared_for else nullcontext(data) as held_out:
            found = assess(held_out, shown, split.promotion_below, live.as_rival(split) if live else None)
    verdict, record = judge(run, found), _record(run, candidate, found)
    record = (found or assess_in_sample(data, shown)).as_usual(record)
    model = replace(fit.model, training=replace(fit.model.training, run=record))
    usual = usual_health(live.run, day) if live else None
    report = build_report(
        replace(model, names=shown.model.names), fit.solution, census, found, usual, verdict.warnings
    ) | {"refusals": verdict.refusals}
    files = {REPORT: as_json(report), REPORT_PAGE: render_html(report).encode(), SEEN: data.vocabulary.seen.to_file()}
    version = store.add(model, files)
    promoted = not verdict.refusals and store.promote(version, lambda now: now == run.live_version)
    result = Result(
        model=without_secrets(str(store.folder(version))),
        version=version,
        promoted=promoted,
        reason=None if promoted else "; ".join(verdict.refusals or [_OVERTAKEN]),
        date=day,
        parent=candidate.parent,
        left_out=split.left_out.to_json(),
        summary=summarise(fit.solution, found),
        promotion=record.promotion,
        seconds={"prepare": candidate.data.seconds, "optimise": candidate.seconds},
        settings=model.training.settings,
        warnings=report["warnings"],
        trials=candidate.trials,
    )
    store.put(store.folder(version) / RESULT, as_json(result.to_json()))
    if day:
        store.note_result(day, as_json(result.to_json()))
    store.prune(run.config.output.keep_versions)
    reports = {name: content for name, content in files.items() if name != SEEN}
    return replace(result, warnings=result.warnings + track(run.config.mlflow, model, result.to_json(), reports))


def _levelled(fit: Fit, data: TrainingSet, kept: float) -> Fit:
    if kept == 1:
        return fit
    baseline, forecast = (levelled(model, data, kept) if model else None for model in (fit.baseline, fit.forecast))
    return replace(
        fit, model=levelled(fit.model, data, kept, fit.forecast is not None), baseline=baseline, forecast=forecast
    )


def _record(run: Run, candidate: Candidate, found: Assessment | None) -> RunRecord:
    config, rows = run.config.model_copy(update={"model": candidate.fit.settings}), run.split
    days = next(iter(rows.days), None), rows.last_day
    weight = candidate.data.extent.weight[[TRAINING, STOPPING]].sum(axis=0)
    record = RunRecord(remembered(config), *days, candidate.data.rows, candidate.parent, rows.promotion_below)
    record = replace(record, volumes=recent_volumes(run), click_rate=float(weight[1] / weight.sum()))
    record = replace(record, ranges=usual_ranges(candidate.data.encoder, rows.rows.survey))
    if found is None:
        return record
    next_day = found.health.unseen if rows.rows.finish else {}
    live, health = run.live, found.health_for_live
    if not next_day and live and live.seen is not None and health and (live.is_older(rows) or not rows.days):
        next_day = daily_unseen(live.run, rows.last_day, health)
    return replace(
        record,
        validation=found.ranking.metrics(found.gauc),
        promotion=deciding_figures(found),
        gate_shares=found.gate_shares,
        unseen_next_day=next_day,
    )
