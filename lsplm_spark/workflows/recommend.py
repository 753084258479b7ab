"""`lsplm recommend`: each user's best items."""

import logging
from dataclasses import dataclass

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.features.fields import spelt
from lsplm_spark.spark.evaluate import recommending
from lsplm_spark.spark.tables.days import DayRange
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import open_source, read_source
from lsplm_spark.spark.tables.targets import refuse_overlap, write_target
from lsplm_spark.workflows.parts.request import Request, open_request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    items: str
    key: str
    top: int
    exclude: str | None = None
    keep: list[str] | None = None


def recommend(spark: SparkSession, request: Request, choice: Choice, output: str) -> str:
    """The request's input holds the users. Returns the model's version."""
    for source in (request.input, choice.items):
        refuse_overlap(spark, output, source)
    folder, model, data, day = open_request(spark, request)
    if data.is_headless and not {"columns", "options"} & set(request.data or {}):  # that was the log's layout
        data = data.model_copy(update={"columns": [], "options": {}})
    users, items = (_read(spark, source, data, day) for source in (request.input, choice.items))
    keep = choice.keep
    if day:
        users = users if spelt(day.column, users.columns) else users.withColumn(day.column, F.lit(day.days()[0]))
        keep = keep if keep is None or spelt(day.column, keep) else [*keep, day.column]
    best = recommending.recommend(users, items, model, choice.key, choice.top, choice.exclude, keep)
    write_target(best, output, day, folder.name)
    return folder.name


def _read(spark: SparkSession, address: str, data: Data, day: DayRange | None) -> DataFrame:
    """A table without the date column holds for every day."""
    frame = open_source(spark, address, data, None).frame
    if not (day and spelt(day.column, frame.columns)):
        return frame
    log.info("Reading the rows of %s with %s = %s.", address, day.column, day.last)
    return read_source(spark, address, data, day).frame
