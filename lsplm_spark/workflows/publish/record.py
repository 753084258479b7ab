"""What a new model remembers of its run."""

from dataclasses import replace

from lsplm_spark.core.settings import Settings
from lsplm_spark.features.working_columns import STOPPING, TRAINING
from lsplm_spark.metrics.column_health import usual_ranges
from lsplm_spark.metrics.drift import daily_unseen
from lsplm_spark.metrics.validation_result import FORECAST, Part
from lsplm_spark.model.record import RunRecord
from lsplm_spark.pipeline.prepare.training_set import TrainingSet
from lsplm_spark.workflows.parts.remembered import remembered
from lsplm_spark.workflows.parts.run import Run
from lsplm_spark.workflows.publish.history import days_to_remember
from lsplm_spark.workflows.publish.verdict import Grounds, deciding_figures


def record_of(run: Run, data: TrainingSet, settings: Settings, parent: str | None, grounds: Grounds) -> RunRecord:
    split, found = run.split, grounds.found
    weight = data.extent.weight[[TRAINING, STOPPING]].sum(axis=0)
    record = RunRecord(
        configuration=remembered(run.config.model_copy(update={"model": settings})),
        first_day=next(iter(split.days), None),
        last_day=split.last_day,
        rows=int(data.extent.rows[TRAINING].sum()) if grounds.published == FORECAST else data.rows,
        parent=parent,
        promotion_below=split.promotion_below,
        drawn_by=split.drawn_by,
        gain=found.expected.gain if grounds.is_held_out and found.expected.has_both_classes else None,
        unseen_next_day=_unseen_next_day(run, grounds),
        ranges=usual_ranges(data.encoder, split.rows.survey),
        days=days_to_remember(run, data, _gain_on_a_new_day(run, grounds)),
        click_rate=float(weight[1] / weight.sum()),
    )
    if split.rows.validation:
        promotion = deciding_figures(grounds)
        record = replace(record, validation=found.validation, promotion=promotion, gate_shares=found.gate_shares)
    return found.as_usual(record)


def _gain_on_a_new_day(run: Run, grounds: Grounds) -> float | None:
    """The lowest of those of the models that had seen nothing of the newest day."""
    forecast = grounds.found.of(FORECAST, Part.ALL)
    testimony = grounds.found.testimony
    live = run.live
    gains = [forecast.gain] if forecast and len(run.split.days) > 1 else []
    if testimony and live and live.is_older(run.split) and live.has_label_of(run.split.data):
        gains.append(testimony.performance.gain)
    return min(gains, default=None)


def _unseen_next_day(run: Run, grounds: Grounds) -> dict[str, float]:
    split, live, testimony = run.split, run.live, grounds.found.testimony
    if split.rows.finish and len(split.days) > 1:
        return grounds.found.health.unseen
    if testimony and live and live.seen is not None and (live.is_older(split) or not split.days):
        return daily_unseen(live.run, split.last_day, testimony.health)
    return {}
