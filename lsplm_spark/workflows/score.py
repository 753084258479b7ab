"""`lsplm score` and `lsplm evaluate`: a stored model applied to a source."""

from dataclasses import dataclass
from datetime import date
from typing import Any

from pyspark import StorageLevel
from pyspark.sql import SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.ml.model import LSPLMModel, artifact_of, score_column
from lsplm_spark.spark.days import Window
from lsplm_spark.spark.metrics import grouped_auc, rank
from lsplm_spark.spark.names import LABEL, USER, WEIGHT
from lsplm_spark.spark.sources import Source, read_source
from lsplm_spark.spark.targets import refuse_overlap, write_target
from lsplm_spark.workflows.config import Data, validated
from lsplm_spark.workflows.split import label_rows


@dataclass(frozen=True)
class Request:
    model: str
    input: str
    day: date | None = None
    data: dict[str, Any] | None = None  # keys of `[data]` that override what the model remembers
    use_position: bool = True


def score(
    spark: SparkSession, request: Request, output: str, keep: list[str] | None = None, region: bool = False
) -> None:
    """Every row is scored: `data.where` is for training and evaluation."""
    refuse_overlap(spark, output, request.input)
    model, _, source = _open(spark, request)
    if keep is not None:
        wanted = keep + ([source.window.column] if source.window else [])
        keep = list(dict.fromkeys(match_names(wanted, source.frame.columns, request.input).values()))
    scores = score_column(model.setParams(regionCol="region" if region else ""), source.frame, "score", keep)
    write_target(scores, output, source.window)


def evaluate(spark: SparkSession, request: Request) -> dict[str, Any]:
    model, data, source = _open(spark, request)
    rows = label_rows(source.frame, data, data.classes, request.input).frame
    scored = score_column(model, rows, "score", [LABEL, WEIGHT, USER]).persist(StorageLevel.MEMORY_AND_DISK)
    try:
        return rank(scored, "score").summary() | {"gauc": grouped_auc(scored, "score")}
    finally:
        scored.unpersist()


def _open(spark: SparkSession, request: Request) -> tuple[LSPLMModel, Data, Source]:
    model = LSPLMModel.load(request.model)
    data = _data_of(model, request)
    if request.day and not data.date:
        raise InputError("--date needs the name of the date column. Set data.date in a file, and pass it as --conf.")
    window = Window(data.date, request.day) if data.date and request.day else None
    source = read_source(spark, request.input, data, window)
    return model.setParams(sessionCol=data.session or "", usePosition=request.use_position), data, source


def _data_of(model: LSPLMModel, request: Request) -> Data:
    """A model that `fit` saved, not a command, has only its Params to go by."""
    by_params = {"train": request.input, "label": model.getLabelCol()}
    remembered = artifact_of(model).training.get("configuration", {}).get("data", by_params)
    given = request.data or {}
    data = validated(Data, remembered | given, "--conf, [data]")
    if "negative" not in given and data.positive != remembered.get("positive", []):
        return data.model_copy(update={"negative": []})
    return data
