"""`lsplm score`: a source's rows with their click probabilities."""

import operator
from collections.abc import Mapping
from contextlib import ExitStack
from dataclasses import dataclass
from functools import reduce

from lsplm_spark.config.window import DayRange, each_day
from lsplm_spark.engines.interface import Engine, Table
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.summaries.merging import total
from lsplm_spark.metrics.score_check import judge_scores
from lsplm_spark.metrics.verdict import Verdict
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.record import RunRecord
from lsplm_spark.pipeline.read.columns import with_fields
from lsplm_spark.pipeline.read.sources import Source, read_source
from lsplm_spark.pipeline.score.coverage import require_coverage
from lsplm_spark.pipeline.score.monitor import Monitor
from lsplm_spark.pipeline.score.scoring import Outputs, with_scores
from lsplm_spark.pipeline.write.overlap import refuse_overlap, refuse_reading
from lsplm_spark.pipeline.write.staging import check_target, staged, written_apart
from lsplm_spark.workflows.parts.delivery import Delivery, Output, deliver, yardstick_of
from lsplm_spark.workflows.parts.request import Request, open_request

_SCORE = Outputs("score")


@dataclass(frozen=True)
class Scored(Delivery):
    """What `--json` prints."""

    mean_score: float
    missing: dict[str, float]  # shares of each column's values
    unseen: dict[str, float]


def score(
    engine: Engine, request: Request, output: Output, keep: list[str] | None = None, outputs: Outputs = _SCORE
) -> Scored:
    """Every row is scored: `data.where` is for training and evaluation. No day is written unless all pass."""
    refuse_overlap(engine, output.address, request.input)
    folder, model, data, window = open_request(engine, request)
    check_target(engine, output.address, window)
    source = read_source(engine, request.input, data, window)
    refuse_reading(source.table, output.address)
    keep = None if keep is None else _with_date_column(keep, source, request.input)
    seen, run = yardstick_of(folder, model)
    monitors = {day: Monitor(engine, seen, run.ranges) for day in each_day(window)}

    def scores_of(part: DayRange | None) -> Table:
        """Day by day, so that each is judged by itself."""
        days = (
            with_scores(source.table, model, data.session, outputs, keep, monitors[day], day) for day in each_day(part)
        )
        return reduce(operator.add, days)

    with ExitStack() as cleanup:
        parts = [
            cleanup.enter_context(staged(scores_of(part), output.address, part))
            for part in written_apart(output.address, window)
        ]
        require_coverage(source, sum(part.rows for part in parts), data)
        verdict = _judge(model, run, monitors, request.use_position)
        delivery = deliver(parts, output, folder.name, verdict, source.left_out)
    whole = total(monitor.observed for monitor in monitors.values())
    assert whole is not None
    health = whole.values.health(model.encoder)
    mean = whole.scores.total / delivery.rows
    return Scored(**vars(delivery), mean_score=mean, missing=health.missing, unseen=health.unseen)


def _judge(model: Artifact, run: RunRecord, monitors: Mapping[DayRange | None, Monitor], use_position: bool) -> Verdict:
    verdict = Verdict()
    usual_mean = run.click_rate if use_position else None
    for window, monitor in monitors.items():
        day = window.days()[0] if window else None
        found = monitor.observed
        of_day = judge_scores(model, run, day, found.values, found.scores, usual_mean)
        verdict += of_day.on_day(day) if len(monitors) > 1 else of_day
    return verdict


def _with_date_column(keep: list[str], source: Source, what: str) -> list[str]:
    wanted = keep + ([source.window.column] if source.window else [])
    present = with_fields(source.table, wanted).schema.names
    return list(dict.fromkeys(match_names(wanted, present, what).values()))
