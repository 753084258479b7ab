"""A stored model and the source that it is to be applied to."""

import json
from dataclasses import dataclass
from datetime import date
from typing import Any

from pyspark.sql import SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.location import Location
from lsplm_spark.model.store import open_model
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.tables.days import DayRange
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.workflows.parts.config import validated


@dataclass(frozen=True)
class Request:
    model: str
    input: str
    day: date | None = None
    data: dict[str, Any] | None = None  # keys of `[data]` that override what the model remembers
    use_position: bool = True
    days: int = 1  # that end with `day`


def open_request(spark: SparkSession, request: Request) -> tuple[Location, Artifact, Data, DayRange | None]:
    """The model's folder, the model, how its input is read, and the day to read."""
    folder, model = open_model(locate(spark, request.model))
    run = model.training.run
    remembered = {"train": request.input} | (run.section("data", Data.model_fields) if run else {})
    if "label" not in remembered:  # an estimator's model has only its Params to go by
        parts = [name for name in (folder / "metadata").names() if name.startswith("part-")]
        saved = json.loads((folder / "metadata" / parts[0]).read())["paramMap"] if parts else {}
        remembered = remembered | {"label": saved.get("labelCol", "label")}
    given = request.data or {}
    data = validated(Data, remembered | given, "--conf, [data]")
    data = data.with_lists(column.name for column in model.encoder.inputs if column.separator)
    if "negative" not in given and data.positive != remembered.get("positive", []):
        data = data.model_copy(update={"negative": []})
    if request.day and not data.date:
        raise InputError("--date needs the name of the date column. Set data.date in a file, and pass it as --conf.")
    window = DayRange(data.date, request.day, request.days) if data.date and request.day else None
    return folder, model if request.use_position else model.without_position(), data, window
