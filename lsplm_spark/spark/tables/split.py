"""The rows of a training run, in three parts: for training, for early stopping, and for the promotion check."""

import logging
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass
from datetime import date

from pyspark import StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.failures import first_line
from lsplm_spark.spark.names import DRAW, LABEL, LATEST, SESSION, USER, VALIDATION, WEIGHT, find, find_all
from lsplm_spark.spark.tables.days import DayRange, day_of
from lsplm_spark.spark.tables.holdout import sample_negatives, with_row_draw, with_session_draw
from lsplm_spark.spark.tables.labels import Classes, Labelled, read_labels
from lsplm_spark.spark.tables.numeric_text import find_numeric
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import read_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    data: Data  # with the label's other value, as the rows settled it
    features: FeatureSpec  # with the text columns that hold numbers listed as binned
    days: list[str]  # none for data without a date column
    fitting: DataFrame  # the rows to train on, and marked VALIDATION those for early stopping
    training: DataFrame  # the rows to train on, before negatives are sampled
    validation: DataFrame | None
    promotion_below: float  # validation rows with a lower DRAW are for the promotion check, not for early stopping

    @property
    def last_day(self) -> str | None:
        return self.days[-1] if self.days else None


def label_rows(frame: DataFrame, data: Data, classes: Classes, what: str) -> Labelled:
    """The rows that pass `data.where`, with LABEL, WEIGHT, SESSION and USER."""
    if data.where:
        try:
            frame = frame.where(data.where)
        except AnalysisException as error:
            raise InputError(f"data.where does not fit {what}: {first_line(error)}") from None
    names = {SESSION: data.session, USER: data.user or data.session}
    ids = {key: (find(frame, name) if name else F.lit(None)).cast("string") for key, name in names.items()}
    return read_labels(frame.withColumns(ids), data.label, data.weight, classes, what)


@contextmanager
def read_window(
    spark: SparkSession, data: Data, spec: FeatureSpec, day: date | None, carried: list[str]
) -> Iterator[Split]:
    """`carried` names further columns that the validation rows should keep, where the data has them."""
    if day and not data.date:
        raise InputError("--date needs data.date, the name of the date column. Set it, or leave out --date.")
    source = read_source(spark, data.train, data, DayRange(data.date, day, data.window_days) if data.date else None)
    days = source.window.days() if source.window else []
    labelled = _checked(source.frame, data, spec, data.classes, data.train)
    latest = day_of(find(source.frame, data.date)) == days[-1] if data.date else F.lit(True)
    with ExitStack() as cleanup:
        training = rows = _drawn(labelled.frame.withColumn(LATEST, latest), data, spec, carried, cleanup)
        validation, promotion_below = None, 0.5 if data.validation else data.holdout / 2
        if data.validation:
            given = _checked(
                read_source(spark, data.validation, data).frame, data, spec, labelled.classes, data.validation
            )
            validation = _drawn(given.frame.withColumn(LATEST, F.lit(True)), data, spec, carried, cleanup)
        elif data.holdout:
            is_held = F.col(LATEST) & (F.col(DRAW) < data.holdout)
            training, validation = rows.where(~is_held), rows.where(is_held)
        sampled = sample_negatives(training, data.keep_negatives, spec.own) if data.keep_negatives < 1 else training
        fitting = sampled.withColumn(VALIDATION, F.lit(False))
        if validation is not None:
            _check_validation(validation, promotion_below, data)
            stopping = validation.where(F.col(DRAW) >= promotion_below).withColumn(VALIDATION, F.lit(True))
            fitting = fitting.unionByName(stopping, allowMissingColumns=True)
        spec = _with_numbers_binned(rows, spec, data.ids) if source.is_text else spec
        data = data.model_copy(update={"negative": list(labelled.classes.negative)})
        yield Split(data, spec, days, fitting, training, validation, promotion_below)


def _checked(frame: DataFrame, data: Data, spec: FeatureSpec, classes: Classes, what: str) -> Labelled:
    """The labelled rows. An error lists every missing column at once, each with the key that names it."""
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
    labelled = label_rows(frame, data, classes, what)
    labelled.require_both_classes(what)
    return labelled


def _drawn(frame: DataFrame, data: Data, spec: FeatureSpec, carried: list[str], cleanup: ExitStack) -> DataFrame:
    inputs = spec.inputs
    spare = {name.lower() for name in frame.columns} - {name.lower() for name in inputs}
    names = inputs + [name for name in carried if name.lower() in spare]
    narrow = frame.select(*find_all(frame, names), LABEL, WEIGHT, SESSION, USER, LATEST)
    if data.session:
        return with_session_draw(narrow, inputs)
    drawn = with_row_draw(narrow, inputs).persist(StorageLevel.DISK_ONLY)  # or every scan would shuffle again
    cleanup.callback(drawn.unpersist)
    return drawn


def _check_validation(validation: DataFrame, promotion_below: float, data: Data) -> None:
    if validation.where(F.col(WEIGHT) > 0).select(LABEL, F.col(DRAW) < promotion_below).distinct().count() < 4:
        raise InputError(
            f"The rows held out from {data.validation or data.train} are too few, or have one class only. Early "
            "stopping and the promotion check each need rows with and without a click. Check the latest labels, "
            "hold out more, or train without a validation set (data.holdout = 0)."
        )


def _with_numbers_binned(rows: DataFrame, spec: FeatureSpec, ids: list[str]) -> FeatureSpec:
    decided = [*spec.binned, *spec.continuous, *spec.split]
    decided += match_names(ids, spec.inputs, "the features, but data.ids lists it").values()
    numeric = find_numeric(rows, [name for name in spec.inputs if name not in decided])
    if numeric:
        log.info("Cut into bins, since they hold decimal numbers: %s.", ", ".join(numeric))
    return spec.model_copy(update={"binned": spec.binned + numeric})
