"""The rows of a training run, in three parts: to train on, to stop early on, and for the gate."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

from pyspark import StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.spark.days import day_of
from lsplm_spark.spark.failures import first_line
from lsplm_spark.spark.holdout import sample_negatives, with_row_draw, with_session_draw
from lsplm_spark.spark.labels import Classes, Labelled, read_labels
from lsplm_spark.spark.measures import find_measures
from lsplm_spark.spark.names import DRAW, LABEL, LATEST, SESSION, USER, VALIDATION, WEIGHT, find, find_all
from lsplm_spark.spark.sources import Source, read_source
from lsplm_spark.workflows.config import Config, Data

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Split:
    config: Config  # with what the data settled: the label's other value, and text columns that hold measures
    fitting: DataFrame  # the rows to train on, and marked VALIDATION those to stop early on
    training: DataFrame  # the rows to train on, before negatives are sampled
    held_out: DataFrame | None  # the rows to stop early on and the gate's
    gate_below: float  # the gate's rows are the held-out ones whose DRAW is lower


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


def split_rows(source: Source, config: Config, carried: list[str], cleanup: ExitStack) -> Split:
    """`carried` names further columns that the held-out rows should keep, where the data has them."""
    data, spec = config.data, config.features
    _check_columns(source.frame, config, data.train)
    labelled = label_rows(source.frame, data, data.classes, data.train)
    labelled.require_both_classes(data.train)
    window = source.window
    latest = day_of(find(source.frame, window.column)) == window.days()[-1] if window else F.lit(True)
    training = rows = _drawn(labelled.frame.withColumn(LATEST, latest), config, carried, cleanup)
    held_out, gate_below = None, 0.5 if data.validation else data.holdout / 2
    if data.validation:
        held_out = _drawn(_validation_rows(data.validation, labelled, config), config, carried, cleanup)
    elif data.holdout:
        is_held = F.col(LATEST) & (F.col(DRAW) < data.holdout)
        training, held_out = rows.where(~is_held), rows.where(is_held)
    sampled = sample_negatives(training, data.keep_negatives, spec.own) if data.keep_negatives < 1 else training
    fitting = sampled.withColumn(VALIDATION, F.lit(False))
    if held_out is not None:
        _check_held_out(held_out, gate_below, data)
        stopping = held_out.where(F.col(DRAW) >= gate_below).withColumn(VALIDATION, F.lit(True))
        fitting = fitting.unionByName(stopping, allowMissingColumns=True)
    settled = {
        "data": data.model_copy(update={"negative": list(labelled.classes.negative)}),
        "features": _with_measures_binned(rows, spec, data.ids) if source.is_text else spec,
    }
    return Split(config.model_copy(update=settled), fitting, training, held_out, gate_below)


def _validation_rows(address: str, training: Labelled, config: Config) -> DataFrame:
    frame = read_source(training.frame.sparkSession, address, config.data).frame
    _check_columns(frame, config, address)
    validation = label_rows(frame, config.data, training.classes, address)
    validation.require_both_classes(address)
    return validation.frame.withColumn(LATEST, F.lit(True))


def _check_columns(frame: DataFrame, config: Config, what: str) -> None:
    """Every missing column at once, each with the key that names it."""
    wanted = [(f"data.{key}", getattr(config.data, key)) for key in ("label", "session", "user", "weight")]
    wanted += [(f"features.{key}", name) for key in ("common", "own") for name in getattr(config.features, key)]
    problems = []
    for key, name in wanted:
        try:
            match_names([name] if name else [], frame.columns, what)
        except InputError as error:
            problems.append(f"{key}: {error}")
    if config.data.label.lower() in map(str.lower, config.features.inputs):
        problems.append(f'The label "{config.data.label}" is listed under features. Remove it there.')
    if problems:
        raise InputError("\n".join(problems))


def _drawn(frame: DataFrame, config: Config, carried: list[str], cleanup: ExitStack) -> DataFrame:
    inputs = config.features.inputs
    spare = {name.lower() for name in frame.columns} - {name.lower() for name in inputs}
    names = inputs + [name for name in carried if name.lower() in spare]
    narrow = frame.select(*find_all(frame, names), LABEL, WEIGHT, SESSION, USER, LATEST)
    if config.data.session:
        return with_session_draw(narrow, inputs)
    drawn = with_row_draw(narrow, inputs).persist(StorageLevel.DISK_ONLY)  # or every scan would shuffle again
    cleanup.callback(drawn.unpersist)
    return drawn


def _check_held_out(held_out: DataFrame, gate_below: float, data: Data) -> None:
    if held_out.where(F.col(WEIGHT) > 0).select(LABEL, F.col(DRAW) < gate_below).distinct().count() < 4:
        raise InputError(
            f"The rows held out from {data.validation or data.train} are too few, or have one class only: early "
            "stopping and the gate each need clicks and other rows. Check the latest labels, hold out more, or "
            "train without validation (data.holdout = 0)."
        )


def _with_measures_binned(rows: DataFrame, spec: FeatureSpec, ids: list[str]) -> FeatureSpec:
    decided = [*spec.binned, *spec.continuous, *spec.split]
    decided += match_names(ids, spec.inputs, "the features, but data.ids lists it").values()
    measures = find_measures(rows, [name for name in spec.inputs if name not in decided])
    if measures:
        log.info("Cut into bins, since they hold decimal numbers: %s.", ", ".join(measures))
    return spec.model_copy(update={"binned": spec.binned + measures})
