"""The rows of a training run, in three parts: for training, for early stopping, and for the promotion check."""

from collections.abc import Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass, replace
from datetime import date

from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.core.settings import STEERING_SHARE
from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column as InputColumn
from lsplm_spark.features.column import Kind
from lsplm_spark.features.encoder import Encoder, match_names
from lsplm_spark.features.fields import spelt
from lsplm_spark.features.plan import Hints
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.working_columns import (
    DAY,
    DRAW,
    LABEL,
    NO_DAY,
    PART,
    PROMOTION,
    SESSION,
    STOPPING,
    TRAINING,
    USER,
    WEIGHT,
)
from lsplm_spark.model.days import Day
from lsplm_spark.spark.names import find_all, require_keys, with_fields
from lsplm_spark.spark.tables.days import DayRange, day_of
from lsplm_spark.spark.tables.holdout import (
    content_of,
    is_shuffled,
    sample_negatives,
    shuffle_tasks,
    with_row_draw,
    with_session_draw,
)
from lsplm_spark.spark.tables.kinds import planner_of
from lsplm_spark.spark.tables.labelled import label_rows
from lsplm_spark.spark.tables.left_out import LeftOut
from lsplm_spark.spark.tables.separation import require_apart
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

    @property
    def is_nightly(self) -> bool:
        """A command's rows have a DAY, and their model is assessed. An estimator's have neither."""
        return DAY in self.frame.columns


@dataclass(frozen=True)
class Split:
    rows: Rows
    data: Data  # with the label's other value, as the rows settled it
    night: str | None  # the day that was asked for, which may be excluded
    days: list[str]  # those with rows; none for data without a date column
    volumes: dict[str, Day]  # by day, with no columns yet
    promotion_below: float  # validation rows with a lower DRAW are for the promotion check, not for early stopping
    drawn_by: list[str]  # the columns that decide the draw of a row without a session
    left_out: LeftOut

    @property
    def last_day(self) -> str | None:
        return self.days[-1] if self.days else None


@dataclass(frozen=True)
class Precedent:
    """What is needed to score the live model on the same rows."""

    inputs: Sequence[InputColumn] = ()  # which are kept too, where the data has them
    drawn_by: Sequence[str] = ()  # the columns of its draw, which then holds tonight too


@contextmanager
def read_window(
    spark: SparkSession, data: Data, spec: FeatureSpec, day: date | None, live: Precedent, automatic: bool
) -> Iterator[Split]:
    """`automatic` penalties need validation rows."""
    carried = list({name.lower(): name for name in [*(each.name for each in live.inputs), *live.drawn_by]}.values())
    earlier_ids = [column.name for column in live.inputs if column.kind is Kind.CATEGORY]
    data = data.with_lists(spec.split)
    with ExitStack() as cleanup:
        source = open_source(spark, data.train, data, window_of(data, day), cleanup)
        data = data.model_copy(update={"columns": source.frame.columns}) if source.is_headless else data
        require_keys(source.frame, [name for name in spec.inputs if name not in carried])
        source = with_inputs(source, data, spec, data.train, carried)
        hints = Hints(source.is_text, data.ids, earlier_ids)
        labelled = label_rows(source, data, data.classes, data.train, planner_of(source.frame, spec, hints).to_survey)
        labelled.require_both_classes(data.train)
        planned = planner_of(labelled.frame, spec, hints).plan(labelled.survey)
        days = sorted(filter(None, labelled.survey.days.totals))
        sources, left_out = [source], labelled.left_out
        if data.validation:
            given = open_source(spark, data.validation, data, None, cleanup)
            require_apart(source, given, data)
            sources.append(with_inputs(given, data, spec, data.validation, carried))
        has_precedent = all(spelt(name, each.frame.columns) for name in live.drawn_by for each in sources)
        drawn_by = list(live.drawn_by if live.drawn_by and has_precedent else spec.inputs)
        frame = _drawn(_with_day(labelled.frame, data, days), data, spec, carried, drawn_by, labelled.survey)
        finish = automatic and not data.validation and (len(days) > 1 or not data.holdout)
        if data.validation:
            checked = label_rows(sources[-1], data, labelled.classes, data.validation, [])
            checked.require_both_classes(data.validation)
            left_out, promotion_below = left_out + checked.left_out, 0.5
            held = _drawn(checked.frame.withColumn(DAY, F.lit(NO_DAY)), data, spec, carried, drawn_by, checked.survey)
            frame = frame.withColumn(PART, F.lit(TRAINING))
            frame = frame.unionByName(held.withColumn(PART, _part(promotion_below, 1.0)), allowMissingColumns=True)
        else:
            promotion_below = data.holdout if finish else data.holdout / 2
            stopping_below = data.holdout if not finish else 1.0 if len(days) > 1 else STEERING_SHARE
            on_the_newest_day = F.when(F.col(DAY) == max(len(days) - 1, 0), _part(promotion_below, stopping_below))
            frame = frame.withColumn(PART, on_the_newest_day.otherwise(TRAINING))
        if data.keep_negatives < 1:
            frame = sample_negatives(frame, data.keep_negatives, spec.own)
        # Rows without a session were sorted for their draw.
        in_fixed_order = not (data.session and any(is_shuffled(each.frame) for each in sources))
        validation = data.validation or (data.train if data.holdout else None)
        rows = Rows(frame, spec, planned, labelled.survey, finish, in_fixed_order, validation)
        data = data.model_copy(update={"negative": list(labelled.classes.negative)})
        night = source.window.last.isoformat() if source.window and source.window.last else None
        yield Split(rows, data, night, days, labelled.volumes, promotion_below, drawn_by, left_out)


def window_of(data: Data, day: date | None) -> DayRange | None:
    if day and not data.date:
        raise InputError("--date needs data.date, the name of the date column. Set it, or leave out --date.")
    return (
        DayRange(data.date, day, data.window_days, data.max_missing_days, tuple(data.exclude_days))
        if data.date
        else None
    )


def _part(promotion_below: float, stopping_below: float) -> Column:
    held = F.when(F.col(DRAW) < promotion_below, PROMOTION).when(F.col(DRAW) < stopping_below, STOPPING)
    return held.otherwise(TRAINING)


def _with_day(frame: DataFrame, data: Data, days: list[str]) -> DataFrame:
    """With DAY, and with weights that fall with the day's age."""
    if not data.date:
        return frame.withColumn(DAY, F.lit(0))
    places = F.create_map(*(F.lit(part) for place, day in enumerate(days) for part in (day, place)))
    frame = frame.withColumn(DAY, places[day_of(frame, data.date)])
    if not data.half_life_days:
        return frame
    ages = [(date.fromisoformat(days[-1]) - date.fromisoformat(day)).days for day in days]
    factors = F.array(*(F.lit(0.5 ** (age / data.half_life_days)) for age in ages))
    return frame.withColumn(WEIGHT, F.col(WEIGHT) * factors[F.col(DAY)])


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


def _drawn(
    frame: DataFrame, data: Data, spec: FeatureSpec, carried: list[str], drawn_by: list[str], survey: Survey
) -> DataFrame:
    spare = {name.lower() for name in frame.columns} - {name.lower() for name in spec.inputs}
    names = spec.inputs + [name for name in carried if name.lower() in spare]
    narrow = frame.select(*find_all(frame, names), LABEL, WEIGHT, SESSION, USER, DAY)
    if data.session:
        return with_session_draw(narrow, drawn_by)
    others = [name for name in spec.inputs if not spelt(name, drawn_by)]
    order = [F.desc(DAY), *([content_of(others)] if others else [])]  # the newest first, whatever the window's length
    return with_row_draw(narrow, drawn_by, shuffle_tasks(frame, survey), order)
