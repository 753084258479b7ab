"""From a trained candidate to a stored version, and through the gate to the live pointer."""

import logging
from dataclasses import dataclass, replace
from typing import Any

from lsplm_spark.report.content import REPORT, build_report
from lsplm_spark.report.html import render_html
from lsplm_spark.spark.training_set import TrainingSet
from lsplm_spark.store import RESULT, as_json
from lsplm_spark.workflows.assess import Assessment, assess
from lsplm_spark.workflows.gate import below_the_floor, worse_than_live
from lsplm_spark.workflows.incumbent import SEEN, is_newer, seen_file
from lsplm_spark.workflows.run import Fit, Run

log = logging.getLogger(__name__)

_BACKFILL = "the live model was trained on later days"


@dataclass(frozen=True)
class Candidate:
    fit: Fit
    baseline: Fit | None  # logistic regression
    data: TrainingSet
    parent: str | None  # the version that it started from
    seconds: float  # of optimisation


def publish(run: Run, candidate: Candidate, extras: dict[str, Any] | None = None) -> dict[str, Any]:
    """`extras` go into the result as they are."""
    fit, store, census = run.finish(candidate.fit), run.store, candidate.data.vocabulary.census
    found = assess(run, fit.model, run.finish(candidate.baseline).model if candidate.baseline else None, census.ids[1:])
    refusals, warnings = _judge(run, found)
    model = replace(fit.model, training=fit.model.training | _provenance(run, candidate, found))
    live = run.incumbent.model if run.incumbent else None
    report = build_report(model, fit.solution, census, found.held_out if found else None, live, warnings)
    report["refusals"] = refusals
    files = {REPORT: as_json(report), "report.html": render_html(report).encode(), SEEN: seen_file(census)}
    version = store.add(model, files)
    promoted = not refusals and store.promote(version, lambda live: not is_newer(store, live, run.last_day))
    result = {
        "model": str(store.folder(version)),
        "version": version,
        "promoted": promoted,
        "reason": None if promoted else "; ".join(refusals or [_BACKFILL]),
        "date": run.last_day,
        "parent": candidate.parent,
        **report["summary"],
        "seconds": {"prepare": candidate.data.seconds, "optimise": candidate.seconds},
        "settings": fit.settings.model_dump(),
        "warnings": report["warnings"],
        **(extras or {}),
    }
    store.put(store.folder(version) / RESULT, as_json(result))
    if run.last_day:  # a scheduler knows the day, not the version
        (store.root / "days" / run.last_day / RESULT).write(as_json(result))
    store.prune(run.config.output.keep_versions)
    return result


def _judge(run: Run, found: Assessment | None) -> tuple[list[str], list[str]]:
    """Reasons to refuse promotion, and warnings."""
    live, gate = run.store.live(), run.config.gate
    if live and is_newer(run.store, live, run.last_day):
        return [_BACKFILL], []
    if found is None:
        return [], ["No rows were held out, so nothing checked this model before it went live."]
    refusals = below_the_floor(found.on_gate, gate)
    if live is None:
        return [], [f"The store's first model goes live although {reason}." for reason in refusals]
    if found.against_live is None:
        return refusals, ["The live model was not compared: it cannot score the held-out rows, or may have seen them."]
    return refusals + worse_than_live(*found.against_live, gate), []


def _provenance(run: Run, candidate: Candidate, found: Assessment | None) -> dict[str, Any]:
    config = run.config.model_copy(update={"model": candidate.fit.settings})
    facts = {
        "configuration": config.model_dump(mode="json", exclude={"spark"}),  # Spark's settings may hold secrets
        "settings": candidate.fit.settings.model_dump(),
        "first_day": run.days[0] if run.days else None,
        "last_day": run.last_day,
        "rows": candidate.data.extent.rows,
        "parent": candidate.parent,
        "gate_below": run.split.gate_below,
    }
    if found is None:
        return facts
    held_out = found.held_out
    compared = found.against_live or (found.on_gate,)
    gate = {name: ranking.summary() for name, ranking in zip(("candidate", "live"), compared, strict=False)}
    usual = {"missing": held_out.survey.missing, "unseen": held_out.survey.unseen}
    return facts | {"validation": held_out.summary(), "gate": gate, "gate_shares": held_out.survey.gate_shares, **usual}
