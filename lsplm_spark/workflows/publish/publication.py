"""From a trained candidate to a stored version, and through the promotion check to the live pointer."""

from dataclasses import asdict, dataclass, field, replace
from typing import Any

from lsplm_spark.model.assessment import Assessment
from lsplm_spark.model.store import RESULT, as_json
from lsplm_spark.model.training import RunRecord
from lsplm_spark.report.content import REPORT, Summary, build_report, summarise
from lsplm_spark.report.html import render_html
from lsplm_spark.spark.evaluate.assess import assess
from lsplm_spark.spark.evaluate.calibration import levelled
from lsplm_spark.spark.optimise.training import Fit
from lsplm_spark.spark.prepare.training_set import TrainingSet
from lsplm_spark.workflows.parts.live import SEEN, is_newer, seen_file
from lsplm_spark.workflows.parts.run import Run
from lsplm_spark.workflows.publish.promotion import below_the_floor, worse_than_live

_BACKFILL = "the live model was trained on later days"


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
    summary: Summary
    seconds: dict[str, float]  # by stage
    settings: dict[str, Any]  # the `[model]` section
    warnings: list[str]
    trials: list[dict[str, Any]]  # of `tune`: the settings tried, each with its `logloss`

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self)
        summary, trials = facts.pop("summary"), facts.pop("trials")
        return facts | summary | ({"trials": trials} if trials else {})


def publish(run: Run, candidate: Candidate) -> Result:
    split, store, census, day = run.split, run.store, candidate.data.vocabulary.census, run.split.last_day
    fit, live = _levelled(candidate.fit, candidate.data, split.data.keep_negatives), run.live
    found = (
        assess(candidate.data, fit, split.promotion_below, live.as_rival(split) if live else None)
        if split.rows.validation
        else None
    )
    refusals, warnings = _judge(run, found)
    model = replace(fit.model, training=replace(fit.model.training, run=_record(run, candidate, found)))
    report = build_report(model, fit.solution, census, found, live.run if live else None, warnings)
    report["refusals"] = refusals
    files = {REPORT: as_json(report), "report.html": render_html(report).encode(), SEEN: seen_file(census)}
    version = store.add(model, files)
    promoted = not refusals and store.promote(version, lambda live: not is_newer(store, live, day))
    result = Result(
        model=str(store.folder(version)),
        version=version,
        promoted=promoted,
        reason=None if promoted else "; ".join(refusals or [_BACKFILL]),
        date=day,
        parent=candidate.parent,
        summary=summarise(fit.solution, found),
        seconds={"prepare": candidate.data.seconds, "optimise": candidate.seconds},
        settings=model.training.settings,
        warnings=report["warnings"],
        trials=candidate.trials,
    )
    store.put(store.folder(version) / RESULT, as_json(result.to_json()))
    if day:  # a scheduler knows the day, not the version
        (store.root / "days" / day / RESULT).write(as_json(result.to_json()))
    store.prune(run.config.output.keep_versions)
    return result


def _levelled(fit: Fit, data: TrainingSet, kept: float) -> Fit:
    if kept == 1:
        return fit
    baseline, forecast = (levelled(model, data, kept) if model else None for model in (fit.baseline, fit.forecast))
    return replace(
        fit, model=levelled(fit.model, data, kept, fit.forecast is not None), baseline=baseline, forecast=forecast
    )


def _judge(run: Run, found: Assessment | None) -> tuple[list[str], list[str]]:
    """Reasons to refuse promotion, and warnings."""
    live, limits = run.store.live(), run.config.promotion
    if live and is_newer(run.store, live, run.split.last_day):
        return [_BACKFILL], []
    if found is None:
        return [], ["There is no validation set, so nothing checked this model before it went live."]
    refusals = below_the_floor(found.for_promotion, limits)
    if live is None:
        return [], [f"The store's first model goes live although {reason}." for reason in refusals]
    if not found.against_live:
        return refusals, ["The live model was not compared: it cannot score the validation set, or may have seen it."]
    *unfinished, published = found.against_live  # before its finish, the candidate has had one day less
    worse = [worse_than_live(*pair, limits, handicap=0.5 / len(run.split.days)) for pair in unfinished]
    worse.append(worse_than_live(*published, limits))
    return refusals + next(filter(None, worse), []), []


def _record(run: Run, candidate: Candidate, found: Assessment | None) -> RunRecord:
    config, rows = run.config.model_copy(update={"model": candidate.fit.settings}), run.split
    document = config.model_dump(mode="json", by_alias=True, exclude={"spark"})  # Spark's settings may hold secrets
    days = next(iter(rows.days), None), rows.last_day
    record = RunRecord(document, *days, candidate.data.rows, candidate.parent, rows.promotion_below)
    if found is None:
        return record
    compared = zip(("candidate", "live"), next(iter(found.against_live), (found.for_promotion,)), strict=False)
    promotion = {name: ranking.metrics() for name, ranking in compared}
    validation = found.ranking.metrics(found.gauc)
    return replace(
        record, validation=validation, promotion=promotion, gate_shares=found.gate_shares, **vars(found.health)
    )
