"""From a trained candidate to a stored version, and through the promotion check to the live pointer."""

import logging
import shlex
from contextlib import nullcontext
from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lsplm_spark.metrics.drift import usual_health
from lsplm_spark.metrics.validation_result import FORECAST, ValidationResult
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.fitted import Fit
from lsplm_spark.model.record import Metrics
from lsplm_spark.model.seen import SEEN
from lsplm_spark.pipeline.evaluate.calibration import levelled
from lsplm_spark.pipeline.evaluate.validation import validate
from lsplm_spark.pipeline.prepare.training_set import TrainingSet
from lsplm_spark.report.anonymity import anonymised
from lsplm_spark.report.content import Summary, build_report, summarise
from lsplm_spark.report.html import render_html
from lsplm_spark.store.versions import REPORT, REPORT_PAGE, RESULT, as_json
from lsplm_spark.workflows.parts.remembered import without_secrets
from lsplm_spark.workflows.parts.run import Run
from lsplm_spark.workflows.publish.history import judge_window
from lsplm_spark.workflows.publish.record import record_of
from lsplm_spark.workflows.publish.tracking import track
from lsplm_spark.workflows.publish.verdict import Grounds, judge, model_to_publish

log = logging.getLogger(__name__)

_OVERTAKEN = "another version went live during the check"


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
    engine: str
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
    trials: list[dict[str, Any]]  # of `tune`: the settings tried, each with its `logloss`, and whether it is `chosen`

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self)
        summary, trials = facts.pop("summary"), facts.pop("trials")
        return facts | summary | ({"trials": trials} if trials else {})


def publish(run: Run, candidate: Candidate) -> Result:
    prepared_for = run.live_version
    run = run.with_present_live()
    data = candidate.data
    split, store = run.split, run.store
    is_overtaken = run.live is not None and run.live.version != prepared_for
    with run.with_live_columns(data) if is_overtaken else nullcontext(data) as held_out:
        fit, found, grounds = _examine(run, held_out, _levelled(candidate.fit, data, split.data.keep_negatives))
    verdict = judge(run, grounds)
    record = record_of(run, data, fit.settings, candidate.parent, grounds)
    model = replace(fit.model, training=replace(fit.model.training, run=record))

    reported = found if split.rows.validation else None
    usual = usual_health(run.live.run, split.last_day) if run.live else None
    report = build_report(
        _anonymised(run, data, model), fit.solution, data.selection.vocabulary, reported, usual, verdict
    )
    reports = {REPORT: as_json(report), REPORT_PAGE: render_html(report).encode()}
    seen = data.selection.seen_before_finish if grounds.published == FORECAST else data.selection.seen
    version = store.add(model, reports | {SEEN: seen.to_file()})

    promoted = not verdict.refusals and store.promote(version, lambda now: now == run.live_version)
    overrule = shlex.join(["lsplm", "models", "promote", without_secrets(run.config.output.models), version])
    result = Result(
        model=without_secrets(str(store.folder(version))),
        version=version,
        engine=data.engine.name,
        promoted=promoted,
        reason=None if promoted else f"{'; '.join(verdict.refusals or [_OVERTAKEN])}. To overrule, run `{overrule}`",
        date=split.night,
        parent=candidate.parent,
        left_out=split.left_out.to_json(),
        summary=summarise(model, fit.solution, reported),
        promotion=record.promotion,
        seconds={"prepare": candidate.data.seconds, "optimise": candidate.seconds},
        settings=model.training.settings,
        warnings=report["warnings"],
        trials=candidate.trials,
    )
    store.put(store.folder(version) / RESULT, as_json(result.to_json()))
    if split.night:
        store.note_result(split.night, as_json(result.to_json()))
    store.prune(run.config.output.keep_versions)
    return replace(result, warnings=result.warnings + track(run.config.mlflow, model, result.to_json(), reports))


def _levelled(fit: Fit, data: TrainingSet, kept: float) -> Fit:
    if kept == 1:
        return fit
    baseline, forecast = (levelled(model, data, kept) if model else None for model in (fit.baseline, fit.forecast))
    return replace(
        fit, model=levelled(fit.model, data, kept, fit.forecast is not None), baseline=baseline, forecast=forecast
    )


def _examine(run: Run, data: TrainingSet, fit: Fit) -> tuple[Fit, ValidationResult, Grounds]:
    """The fit to publish, its validation result for the report, and the grounds for the promotion check."""
    found = _validate(run, data, fit)
    published = model_to_publish(found)
    is_held_out = bool(run.split.rows.validation or fit.forecast)
    if published == FORECAST:
        log.info("The finish on the newest day made the model worse, so the one from before it is kept.")
        fit = fit.unfinished()
    grounds = Grounds(judge_window(run, data), found, published, is_held_out, has_features=len(fit.model.ids) > 1)
    return fit, _validate(run, data, fit) if published == FORECAST else found, grounds


def _validate(run: Run, data: TrainingSet, fit: Fit) -> ValidationResult:
    """Its explanations are for the report, so they name no person."""
    model = fit.on_its_last_day() if len(run.split.days) > 1 else fit.model
    shown = replace(fit, model=_anonymised(run, data, model))
    live = run.live
    return validate(data, shown, run.split.promotion_below, live.as_rival(run.split) if live else None)


def _anonymised(run: Run, data: TrainingSet, model: Artifact) -> Artifact:
    selection, roles = data.selection, run.split.data
    return anonymised(model, selection.vocabulary, selection.values, [roles.user, roles.session])
