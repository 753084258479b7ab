"""What a new model remembers of its run."""

from dataclasses import replace

from lsplm_spark.core.settings import Settings
from lsplm_spark.features.working_columns import TRAINING
from lsplm_spark.metrics.column_health import usual_ranges
from lsplm_spark.metrics.validation_result import FINAL, FORECAST, LIVE, Part
from lsplm_spark.model.record import Metrics, RunRecord
from lsplm_spark.pipeline.prepare.training_set import TrainingSet
from lsplm_spark.promotion.check import Evidence
from lsplm_spark.promotion.columns import daily_unseen
from lsplm_spark.workflows.parts.remembered import remembered
from lsplm_spark.workflows.parts.run import Run


def record_of(run: Run, data: TrainingSet, settings: Settings, parent: str | None, evidence: Evidence) -> RunRecord:
    split, found = run.split, evidence.found
    record = RunRecord(
        configuration=remembered(run.config.model_copy(update={"model": settings})),
        first_day=next(iter(split.days), None),
        last_day=split.last_day,
        rows=int(data.extent.rows[TRAINING].sum()) if evidence.published == FORECAST else data.rows,
        parent=parent,
        promotion_below=split.promotion_below,
        drawn_by=split.drawn_by,
        gain=found.expected.gain if evidence.is_held_out and found.expected.has_both_classes else None,
        unseen_next_day=_unseen_next_day(run, evidence),
        ranges=usual_ranges(data.encoder, split.rows.survey),
        days=run.days.history,
        click_rate=evidence.click_rate,
    )
    if split.rows.validation:
        promotion = _deciding_figures(evidence)
        record = replace(record, validation=found.validation, promotion=promotion, gate_shares=found.gate_shares)
    return found.as_usual(record)


def _deciding_figures(evidence: Evidence) -> dict[str, Metrics]:
    """On the check's rows. Where there is a "finished" model, the "candidate" is that model before its finish."""
    found = evidence.found
    part = Part.SHARED if found.of(LIVE, Part.SHARED) else Part.CHECK
    models = {"candidate": evidence.published}
    if part is Part.SHARED:
        is_finished = evidence.published == FINAL and found.of(FORECAST, part)
        models = ({"candidate": FORECAST, "finished": FINAL} if is_finished else models) | {"live": LIVE}
    return {key: each.ranking.metrics() for key, model in models.items() if (each := found.of(model, part))}


def _unseen_next_day(run: Run, evidence: Evidence) -> dict[str, float]:
    split, live, testimony = run.split, run.live, evidence.found.testimony
    if split.rows.finish and len(split.days) > 1:
        return evidence.found.health.unseen
    if testimony and live and live.seen is not None and (live.is_older(split) or not split.days):
        return daily_unseen(live.run, split.last_day, testimony.health)
    return {}
