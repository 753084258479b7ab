"""The rows of a training run, in three parts: for training, for early stopping, and for the promotion check."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.core.settings import STEERING_SHARE
from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.plan import Hints
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.working_columns import (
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
)
from lsplm_spark.model.training import Volume
from lsplm_spark.spark.names import find_all, with_fields
from lsplm_spark.spark.tables.days import DayRange, day_of
from lsplm_spark.spark.tables.holdout import (
    is_shuffled,
    sample_negatives,
    shuffle_tasks,
    with_row_draw,
    with_session_draw,
)
from lsplm_spark.spark.tables.kinds import planner_of
from lsplm_spark.spark.tables.labelled import label_rows
from lsplm_spark.spark.tables.left_out import LeftOut
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import Source, open_source


@dataclass(frozen=True)
class Rows:
    """What `prepare` takes."""

    frame: DataFrame  # the features' columns, and LABEL, WEIGHT, SESSION, USER, DRAW and PART
    features: FeatureSpec
    planned: Encoder  # with no bins or scales yet
    survey: Survey
    finish: bool  # whether training ends on the rows for early stopping too
    in_fixed_order: bool  # whether a partition that is computed again gives its rows in the same order
    validation: str | None = None  # where a model is to be assessed, the source of its validation set


@dataclass(frozen=True)
class Split:
    rows: Rows
    data: Data  # with the label's other value, as the rows settled it
    days: list[str]  # those with rows; none for data without a date column
    volumes: dict[str, Volume]  # by day
    promotion_below: float  # validation rows with a lower DRAW are for the promotion check, not for early stopping
    left_out: LeftOut

    @property
    def last_day(self) -> str | None:
        return self.days[-1] if self.days else None


@contextmanager
def read_window(
    spark: SparkSession, data: Data, spec: FeatureSpec, day: date | None, live: Encoder | None, automatic: bool
) -> Iterator[Split]:
    """The `live` model's columns are kept too, where the data has them. `automatic` penalties need validation rows."""
    earlier = live.inputs if live else []
    carried, earlier_ids = (
        [each.name for each in earlier],
        [each.name for each in earlier if each.kind is Kind.CATEGORY],
    )
    with ExitStack() as cleanup:
        source = open_source(spark, data.train, data, window_of(data, day), cleanup)
        data = data.model_copy(update={"columns": source.frame.columns}) if source.is_headless else data
        source, hints = (
            with_inputs(source, data, spec, data.train, carried),
            Hints(source.is_text, data.ids, earlier_ids),
        )
        labelled = label_rows(source, data, data.classes, data.train, planner_of(source.frame, spec, hints).to_survey)
        labelled.require_both_classes(data.train)
        planned, days = (
            planner_of(labelled.frame, spec, hints).plan(labelled.survey),
            sorted(filter(None, labelled.survey.days.totals)),
        )
        latest = day_of(source.frame, data.date) == days[-1] if data.date else F.lit(True)
        frame = _aged(labelled.frame, data, days).withColumn(LATEST, latest)
        frame = _drawn(frame, data, spec, carried, labelled.survey)
        finish = automatic and not data.validation and (len(days) > 1 or not data.holdout)
        shuffled, left_out = is_shuffled(source.frame), labelled.left_out
        if data.validation:
            given = open_source(spark, data.validation, data, None, cleanup)
            given = with_inputs(given, data, spec, data.validation, carried)
            checked = label_rows(given, data, labelled.classes, data.validation, [])
            checked.require_both_classes(data.validation)
            shuffled |= is_shuffled(given.frame)
            left_out += checked.left_out
            held, promotion_below = (
                _drawn(checked.frame.withColumn(LATEST, F.lit(True)), data, spec, carried, checked.survey),
                0.5,
            )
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
        # Rows without a session were sorted for their draw.
        rows = Rows(
            frame.drop(LATEST), spec, planned, labelled.survey, finish, not (shuffled and data.session), validation
        )
        yield Split(rows, data, days, labelled.volumes, promotion_below, left_out)


def window_of(data: Data, day: date | None) -> DayRange | None:
    if day and not data.date:
        raise InputError("--date needs data.date, the name of the date column. Set it, or leave out --date.")
    return DayRange(data.date, day, data.window_days, data.max_missing_days) if data.date else None


def _part(promotion_below: float, stopping_below: float) -> Column:
    held = F.when(F.col(DRAW) < promotion_below, PROMOTION).when(F.col(DRAW) < stopping_below, STOPPING)
    return F.coalesce(F.when(F.col(LATEST), held), F.lit(TRAINING))


def _aged(frame: DataFrame, data: Data, days: list[str]) -> DataFrame:
    if not (data.half_life_days and data.date):
        return frame
    ages = {day: (date.fromisoformat(days[-1]) - date.fromisoformat(day)).days for day in days}
    factors = F.create_map(*(F.lit(part) for day in days for part in (day, 0.5 ** (ages[day] / data.half_life_days))))
    return frame.withColumn(WEIGHT, F.col(WEIGHT) * factors[day_of(frame, data.date)])


def with_inputs(source: Source, data: Data, spec: FeatureSpec, what: str, carried: Sequence[str] = ()) -> Source:
    """With the fields that are wanted. An error names every missing column at once, each with its key."""
    frame = with_fields(source.frame, [*data.roles.values(), *spec.inputs])
    for name in carried:
        with suppress(InputError):
            frame = with_fields(frame, [name])
    wanted = [(f"data.{key}", name) for key, name in data.roles.items()]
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
    return replace(source, frame=frame)


def _drawn(frame: DataFrame, data: Data, spec: FeatureSpec, carried: list[str], survey: Survey) -> DataFrame:
    spare = {name.lower() for name in frame.columns} - {name.lower() for name in spec.inputs}
    names = spec.inputs + [name for name in carried if name.lower() in spare]
    narrow = frame.select(*find_all(frame, names), LABEL, WEIGHT, SESSION, USER, LATEST)
    return (
        with_session_draw(narrow, spec.inputs)
        if data.session
        else with_row_draw(narrow, spec.inputs, shuffle_tasks(frame, survey))
    )
