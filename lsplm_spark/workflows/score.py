"""`lsplm score`: a source's rows with their click probabilities."""

from contextlib import ExitStack
from dataclasses import dataclass

from pyspark.sql import SparkSession

from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.merging import total
from lsplm_spark.model.plausibility import judge_scores
from lsplm_spark.model.verdict import Verdict
from lsplm_spark.spark.evaluate.monitor import Monitor
from lsplm_spark.spark.evaluate.scoring import Outputs, with_scores
from lsplm_spark.spark.names import with_fields
from lsplm_spark.spark.tables.days import in_window
from lsplm_spark.spark.tables.sources import Source, read_source
from lsplm_spark.spark.targets.overlap import refuse_overlap, refuse_reading
from lsplm_spark.spark.targets.writing import check_target, staged, written_apart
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
    spark: SparkSession, request: Request, output: Output, keep: list[str] | None = None, outputs: Outputs = _SCORE
) -> Scored:
    """Every row is scored: `data.where` is for training and evaluation. No day is written unless all pass."""
    refuse_overlap(spark, output.address, request.input)
    folder, model, data, window = open_request(spark, request)
    check_target(spark, output.address, window)
    source = read_source(spark, request.input, data, window)
    refuse_reading(source.frame, output.address)
    keep = None if keep is None else _with_date_column(keep, source, request.input)
    seen, run = yardstick_of(folder, model)
    usual_mean = run.click_rate if request.use_position else None
    parts, observed, verdict = [], [], Verdict()
    with ExitStack() as cleanup:
        for day in written_apart(output.address, window):
            rows = source.frame.where(in_window(source.frame, day)) if day and day != window else source.frame
            monitor = Monitor(spark.sparkContext, seen, run.ranges)
            scores = with_scores(rows, model, data.session, outputs, keep, monitor)
            parts.append(cleanup.enter_context(staged(scores, output.address, day)))
            observed.append(found := monitor.observed)
            last_day = day.days()[-1] if day else None
            of_day = judge_scores(model.encoder, run, last_day, found.values, found.scores, usual_mean)
            verdict += of_day.on_day(last_day) if day != window else of_day
        source.left_out.require_few(request.input, source.lines, sum(part.rows for part in parts))
        delivery = deliver(parts, output, folder.name, verdict, source.left_out)
    whole = total(observed)
    assert whole is not None
    health, mean = whole.values.health(model.encoder), whole.scores.total / delivery.rows
    return Scored(**vars(delivery), mean_score=mean, missing=health.missing, unseen=health.unseen)


def _with_date_column(keep: list[str], source: Source, what: str) -> list[str]:
    wanted = keep + ([source.window.column] if source.window else [])
    present = with_fields(source.frame, wanted).columns
    return list(dict.fromkeys(match_names(wanted, present, what).values()))
