"""`lsplm recommend`: each user's best items."""

import logging
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.features.fields import spelt
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.location import Location
from lsplm_spark.model.plausibility import CATALOGUE, judge_columns
from lsplm_spark.model.verdict import Verdict
from lsplm_spark.spark.evaluate import recommending
from lsplm_spark.spark.evaluate.monitor import count_values
from lsplm_spark.spark.tables.coverage import require_coverage
from lsplm_spark.spark.tables.days import DayRange
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import Source, open_source, read_source
from lsplm_spark.spark.targets.overlap import refuse_overlap, refuse_reading
from lsplm_spark.spark.targets.writing import check_target, staged
from lsplm_spark.workflows.parts.delivery import Delivery, Output, deliver, yardstick_of
from lsplm_spark.workflows.parts.request import Request, open_request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    items: str
    key: str
    top: int
    exclude: str | None = None
    keep: list[str] | None = None


def recommend(spark: SparkSession, request: Request, choice: Choice, output: Output) -> Delivery:
    """The request's input holds the users."""
    for address in (request.input, choice.items):
        refuse_overlap(spark, output.address, address)
    folder, model, data, day = open_request(spark, request)
    check_target(spark, output.address, day)
    if data.is_headless and not {"columns", "options"} & set(request.data or {}):  # that was the log's layout
        data = data.model_copy(update={"columns": [], "options": {}})
    users, items = (_read(spark, address, data, day, output) for address in (request.input, choice.items))
    dated, keep = users.frame, choice.keep
    if day:
        dated = dated if spelt(day.column, dated.columns) else dated.withColumn(day.column, F.lit(day.days()[0]))
        keep = keep if keep is None or spelt(day.column, keep) else [*keep, day.column]
    best = recommending.recommend(dated, items.frame, model, choice.key, choice.top, choice.exclude, keep)
    with staged(best, output.address, day) as part:
        verdict = _judge(dated, items.frame, folder, model, day)
        return deliver([part], output, folder.name, verdict, users.left_out + items.left_out)


def _read(spark: SparkSession, address: str, data: Data, day: DayRange | None, output: Output) -> Source:
    """A table without the date column holds for every day."""
    source = open_source(spark, address, data, None)
    if day and spelt(day.column, source.frame.columns):
        log.info("Reading the rows of %s with %s = %s.", address, day.column, day.last)
        source = read_source(spark, address, data, day)
    refuse_reading(source.frame, output.address)
    if source.left_out.to_json():
        require_coverage(source, source.frame.count(), address, data)
    return source


def _judge(users: DataFrame, items: DataFrame, folder: Location, model: Artifact, day: DayRange | None) -> Verdict:
    """The best items' scores are not like those of a log, so only the columns are judged."""
    seen, run = yardstick_of(folder, model)
    verdict = Verdict()
    for table, encoder in zip((users, items), recommending.encoders_by_table(users, items, model), strict=True):
        if encoder.columns and (counts := count_values(table, encoder, seen, run.ranges)):
            verdict += judge_columns(encoder, run, day.days()[0] if day else None, counts, CATALOGUE)
    return verdict
