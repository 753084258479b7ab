"""The rows of a training run, in three parts: for training, for early stopping, and for the promotion check."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.core.settings import STEERING_SHARE
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Survey
from lsplm_spark.spark.names import (
    DRAW,
    LABEL,
    LATEST,
    PART,
    PROMOTION,
    SESSION,
    STOPPING,
    TRAINING,
    USER,
    WEIGHT,
    find,
    find_all,
)
from lsplm_spark.spark.tables.days import DayRange, day_of
from lsplm_spark.spark.tables.holdout import sample_negatives, with_row_draw, with_session_draw
from lsplm_spark.spark.tables.labelled import label_rows
from lsplm_spark.spark.tables.labels import Classes, Labelled
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import Source, open_source
from lsplm_spark.spark.tables.survey import numeric_columns, text_columns

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Rows:
    """What `prepare` takes."""

    frame: DataFrame  # the features' columns, and LABEL, WEIGHT, SESSION, USER, DRAW and PART
    features: FeatureSpec  # with the text columns that hold numbers listed as binned
    survey: Survey
    finish: bool  # whether training ends on the rows for early stopping too
    validation: str | None = None  # where a model is to be assessed, the source of its validation set


@dataclass(frozen=True)
class Split:
    rows: Rows
    data: Data  # with the label's other value, as the rows settled it
    days: list[str]  # none for data without a date column
    promotion_below: float  # validation rows with a lower DRAW are for the promotion check, not for early stopping

    @property
    def last_day(self) -> str | None:
        return self.days[-1] if self.days else None


@contextmanager
def read_window(
    spark: SparkSession, data: Data, spec: FeatureSpec, day: date | None, carried: list[str], automatic: bool
) -> Iterator[Split]:
    """`carried` names further columns to keep, where the data has them. `automatic` penalties need validation rows."""
    if day and not data.date:
        raise InputError("--date needs data.date, the name of the date column. Set it, or leave out --date.")
    with ExitStack() as cleanup:
        window = DayRange(data.date, day, data.window_days) if data.date else None
        source = open_source(spark, data.train, data, window, cleanup)
        labelled, settled = _checked(source, data, spec, data.classes, data.train)
        days = source.window.days() if source.window else []
        latest = day_of(find(source.frame, data.date)) == days[-1] if data.date else F.lit(True)
        frame = _drawn(labelled.frame.withColumn(LATEST, latest), data, spec, carried)
        finish = automatic and not data.validation and (len(days) > 1 or not data.holdout)
        if data.validation:
            given = open_source(spark, data.validation, data, None, cleanup)
            held = _checked(given, data, spec, labelled.classes, data.validation, brief=True)[0].frame
            held, promotion_below = _drawn(held.withColumn(LATEST, F.lit(True)), data, spec, carried), 0.5
            frame = frame.withColumn(PART, F.lit(TRAINING))
            frame = frame.unionByName(held.withColumn(PART, _part(promotion_below, 1.0)), allowMissingColumns=True)
        else:
            promotion_below = data.holdout if finish else data.holdout / 2
            stopping_below = data.holdout if not finish else 1.0 if len(days) > 1 else STEERING_SHARE
            frame = frame.withColumn(PART, _part(promotion_below, stopping_below))
        if data.keep_negatives < 1:
            frame = sample_negatives(frame, data.keep_negatives, spec.own)
        validation = data.validation or (data.train if data.holdout else None)
        data = data.model_copy(update={"negative": list(labelled.classes.negative)})
        yield Split(Rows(frame.drop(LATEST), settled, labelled.survey, finish, validation), data, days, promotion_below)


def _part(promotion_below: float, stopping_below: float) -> Column:
    held = F.when(F.col(DRAW) < promotion_below, PROMOTION).when(F.col(DRAW) < stopping_below, STOPPING)
    return F.coalesce(F.when(F.col(LATEST), held), F.lit(TRAINING))


def _checked(
    source: Source, data: Data, spec: FeatureSpec, classes: Classes, what: str, brief: bool = False
) -> tuple[Labelled, FeatureSpec]:
    """The labelled rows, and the features as their values settle them. A `brief` survey is of the labels alone."""
    _check_columns(source.frame, data, spec, what)
    numeric, undecided = [] if brief else numeric_columns(source.frame, spec), []
    if source.is_text and not brief:
        decided = [
            *numeric,
            *spec.split,
            *match_names(data.ids, spec.inputs, "the features, but data.ids lists it").values(),
        ]
        undecided = text_columns(source.frame, [name for name in spec.inputs if name not in decided])
    labelled = label_rows(source, data, classes, what, numeric + undecided)
    labelled.require_both_classes(what)
    if decimals := [name for name in undecided if labelled.survey.numbers[name].are_decimals(name)]:
        log.info("These columns hold decimal numbers, and are cut into bins: %s.", ", ".join(decimals))
    return labelled, spec.model_copy(update={"binned": spec.binned + decimals})


def _check_columns(frame: DataFrame, data: Data, spec: FeatureSpec, what: str) -> None:
    """Every missing column at once, each with the key that names it."""
    wanted = [(f"data.{key}", getattr(data, key)) for key in ("label", "session", "user", "weight")]
    wanted += [(f"features.{key}", name) for key in ("common", "own") for name in getattr(spec, key)]
    problems = []
    for key, name in wanted:
        try:
            match_names([name] if name else [], frame.columns, what)
        except InputError as error:
            problems.append(f"{key}: {error}")
    if data.label.lower() in map(str.lower, spec.inputs):
        problems.append(f'The label "{data.label}" is listed under features. Remove it there.')
    if problems:
        raise InputError("\n".join(problems))


def _drawn(frame: DataFrame, data: Data, spec: FeatureSpec, carried: list[str]) -> DataFrame:
    spare = {name.lower() for name in frame.columns} - {name.lower() for name in spec.inputs}
    names = spec.inputs + [name for name in carried if name.lower() in spare]
    narrow = frame.select(*find_all(frame, names), LABEL, WEIGHT, SESSION, USER, LATEST)
    return with_session_draw(narrow, spec.inputs) if data.session else with_row_draw(narrow, spec.inputs)
