"""`lsplm score`: a source's rows with their click probabilities."""

from collections.abc import Iterator
from dataclasses import dataclass, replace

from pyspark.sql import SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.merging import merged
from lsplm_spark.model.assessment import Health
from lsplm_spark.model.drift import changes
from lsplm_spark.model.scorecard import health_of
from lsplm_spark.model.seen import Seen
from lsplm_spark.model.training import RunRecord
from lsplm_spark.spark.evaluate.monitor import Monitor, Sums
from lsplm_spark.spark.evaluate.scoring import Outputs, with_scores
from lsplm_spark.spark.names import with_fields
from lsplm_spark.spark.tables.days import in_window
from lsplm_spark.spark.tables.sources import read_source
from lsplm_spark.spark.tables.targets import refuse_overlap, write_target, written_apart
from lsplm_spark.workflows.parts.request import Request, open_request

_UNUSUAL = 2.0  # times the click rate of the training rows, or that much below it
_SCORE = Outputs("score")


@dataclass(frozen=True)
class Scored:
    """What `--json` prints."""

    output: str
    version: str
    rows: int
    mean_score: float | None
    missing: dict[str, float]  # shares of each column's values
    unseen: dict[str, float]
    warnings: list[str]


def score(
    spark: SparkSession, request: Request, output: str, keep: list[str] | None = None, outputs: Outputs = _SCORE
) -> Scored:
    """Every row is scored: `data.where` is for training and evaluation."""
    refuse_overlap(spark, output, request.input)
    folder, model, data, window = open_request(spark, request)
    source = read_source(spark, request.input, data, window)
    if keep is not None:
        wanted = keep + ([source.window.column] if source.window else [])
        keep = list(
            dict.fromkeys(match_names(wanted, with_fields(source.frame, wanted).columns, request.input).values())
        )
    try:
        seen, run = Seen.read(folder), model.training.run
    except InputError:  # then every value without a weight counts as unseen, which compares with nothing
        seen, run = Seen(model.ids), model.training.run and replace(model.training.run, unseen={}, unseen_next_day={})
    sums: Sums = {}
    for day in written_apart(output, window):
        monitor, rows = Monitor(spark.sparkContext, seen), source.frame
        rows = rows.where(in_window(rows, day)) if day and day != window else rows
        write_target(with_scores(rows, model, data.session, outputs, keep, monitor), output, day, folder.name)
        sums = merged(sums, monitor.sums)
    if not sums:
        return Scored(output, folder.name, 0, None, {}, {}, [f"{request.input} has no rows."])
    health, mean = health_of(model, sums["values"]), float(sums["scores"] / sums["rows"])
    warnings = list(_warnings(run, request, health, mean))
    return Scored(output, folder.name, sums["rows"], mean, health.missing, health.unseen, warnings)


def _warnings(run: RunRecord | None, request: Request, health: Health, mean: float) -> Iterator[str]:
    if run:
        yield from changes(run, request.day.isoformat() if request.day else None, health, "the model")
    for name, share in health.unseen.items():
        if share > 0 and share + health.missing[name] > 1 - 1e-9 and not (run and name in run.unseen):
            yield f'The model knows none of the values in "{name}". Check the job that writes this column.'
    if run and run.click_rate and request.use_position and not 1 / _UNUSUAL <= mean / run.click_rate <= _UNUSUAL:
        yield f"The mean score is {mean:.3g}, and the click rate in training was {run.click_rate:.3g}. Check the input."
