"""`lsplm init`: a first configuration from a look at the data."""

import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial
from typing import Any

import numpy as np
import pyarrow as pa
import tomlkit
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.profile import Profile
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.terms import terms_of
from lsplm_spark.spark.names import LABEL, PART, PROMOTION, STOPPING, TRAINING, WEIGHT, named
from lsplm_spark.spark.tables.kinds import ID_NAME, Hints, is_fractional, plan_columns
from lsplm_spark.spark.tables.labels import Classes, read_labels
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import read_source
from lsplm_spark.spark.tables.split import read_window
from lsplm_spark.workflows.parts.config import Config

_SAMPLE, _SAMPLE_CELLS = 200_000, 20_000_000
_FEW_VALUES = 20  # whole numbers with no more distinct values than this are categories
_FEW_CLICKS = 200  # with fewer rows of one class, a held-out tenth says little
_NESTED = T.ArrayType, T.MapType, VectorUDT


@dataclass(frozen=True)
class _Guess:
    name: str
    kind: T.DataType
    profile: Profile
    is_id: bool  # by the user's word
    fault: str | None  # why the encoder refuses it

    @property
    def is_number(self) -> bool:
        numbers = self.profile.numbers
        if self.is_id or isinstance(self.kind, _NESTED) or numbers.stray or not len(numbers.histogram.values):
            return False
        if not numbers.are_whole:
            return True
        if self.profile.spelt_as_id or ID_NAME.search(self.name):
            return False
        return is_fractional(self.kind) or bool(numbers.decimals) or self.profile.distinct > _FEW_VALUES

    @property
    def is_split(self) -> bool:
        return self.profile.piped and self.kind == T.StringType()

    @property
    def why_left_out(self) -> str | None:
        profile = self.profile
        if profile.dated or isinstance(self.kind, T.TimestampType | T.TimestampNTZType):
            return "a date or a time; for daily runs, name it in data.date"
        if self.fault or not profile.filled:
            return self.fault or "always empty"
        is_measure = self.is_number and (is_fractional(self.kind) or profile.numbers.decimals)
        if profile.distinct == profile.filled > 1 and not (
            self.is_split or is_measure or isinstance(self.kind, _NESTED)
        ):
            return "unique in every row"
        return None


def propose_config(spark: SparkSession, data: Data) -> str:
    """TOML that trains as it is. `data` holds the source, the label and whatever else the user gave."""
    source = read_source(spark, data.train, data)
    frame = source.frame
    roles = match_names(filter(None, (data.label, data.session, data.weight, data.date)), frame.columns, data.train)
    classes = data.classes if data.positive else _guess_classes(frame, roles[data.label])
    labelled = read_labels(frame, data.label, data.weight, classes, data.train)
    labelled.require_both_classes(data.train)
    guesses = _look_at(frame, roles, data, source.is_text)
    if all(guess.why_left_out for guess in guesses):
        raise InputError(f"{data.train} has no column that could be a feature. Add some that repeat across rows.")
    given = data.model_dump(exclude_unset=True)
    if classes.positive and not data.positive:
        given["positive"] = _noted(classes.positive[0], "the rarer value; check that it means a click")
    model = {"regions": _noted(12, "the penalties are learnt; `lsplm tune` searches this")}
    sections = {"data": given, "features": _features(guesses), "model": model, "output": {"models": "models"}}
    if not _can_hold_out(spark, Config.model_validate(tomlkit.loads(tomlkit.dumps(sections)).unwrap())):
        given["holdout"] = _noted(0, "too few rows to hold any out for validation")
    return tomlkit.dumps(sections).strip()


def _can_hold_out(spark: SparkSession, config: Config) -> bool:
    """This reads all rows as training would, so what that would refuse is refused now."""
    with read_window(spark, config.data, config.features, None, None, True) as split:
        rows = np.zeros((4, 2))
        for part, clicked, count in split.rows.frame.where(F.col(WEIGHT) > 0).groupBy(PART, LABEL).count().collect():
            rows[part, int(clicked)] = count
    is_enough = "holdout" in config.data.model_fields_set or rows.sum(axis=0).min() >= _FEW_CLICKS
    return not split.rows.validation or (is_enough and bool(rows[[TRAINING, STOPPING, PROMOTION]].all()))


def _look_at(frame: DataFrame, roles: dict[str, str], data: Data, is_text: bool) -> list[_Guess]:
    """A guess for each column without a role."""
    ids = match_names(data.ids, frame.columns, data.train).values()
    fields, faults, nested = [field for field in frame.schema if field.name not in roles.values()], {}, list[Column]()
    for field in fields:
        hints = Hints(is_text, {field.name} & set(ids))
        if isinstance(field.dataType, _NESTED):
            nested += plan_columns(frame, FeatureSpec(own=[field.name]), Survey(), hints).columns
        elif not isinstance(field.dataType, T.StringType | T.NumericType | T.BooleanType | T.DateType | T.NullType):
            faults[field.name] = f"{field.dataType.typeName()} gives no features"
    texts = [named(field.name).cast("string") for field in fields]
    texts = [
        F.xxhash64(text) if isinstance(field.dataType, _NESTED) else text
        for field, text in zip(fields, texts, strict=True)
    ]
    session = named(roles[data.session]) if data.session else F.lit(None)
    columns = [*(text.cast("string") for text in (session, *texts)), *(named(column.name) for column in nested)]
    sample = frame.select([column.alias(f"c{place}") for place, column in enumerate(columns)])
    sample = sample.limit(min(_SAMPLE, _SAMPLE_CELLS // len(columns))).coalesce(1)
    profiles, refused = pickle.loads(sample.mapInArrow(partial(_profile, nested), "found binary").collect()[0][0])
    return [
        _Guess(field.name, field.dataType, profile, field.name in ids, (faults | refused).get(field.name))
        for field, profile in zip(fields, profiles, strict=True)
    ]


def _profile(nested: list[Column], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A batch holds the session, each column as text, and then the `nested` ones as they are."""
    refused, texts = {}, []
    for batch in batches:
        first = batch.num_columns - len(nested)
        texts.append(batch.select(range(first)))
        for column, values in zip(nested, batch.columns[first:], strict=True):
            try:
                terms_of(column, values)
            except InputError as error:
                refused[column.name] = str(error).rstrip(".")
    sessions, *columns = (column.combine_chunks() for column in pa.Table.from_batches(texts).columns)
    profiles = [Profile.of(column, sessions) for column in columns]
    yield pa.RecordBatch.from_pydict({"found": [pickle.dumps((profiles, refused))]})


def _features(guesses: list[_Guess]) -> Any:
    usable, table = [guess for guess in guesses if guess.why_left_out is None], tomlkit.table()
    split = tomlkit.inline_table()
    split.update({guess.name: "|" for guess in usable if guess.is_split})
    table.add(tomlkit.comment("Remove any column that is only known after the click."))
    table["common"] = _noted([each.name for each in usable if each.profile.common], "the same in all rows of a session")
    table["own"] = [guess.name for guess in usable if not guess.profile.common]
    table["binned"] = _noted([guess.name for guess in usable if guess.is_number], "numbers; the others are ids")
    table["split"] = _noted(split, "text that holds several values")
    for guess in guesses:
        if why := guess.why_left_out:
            table.add(tomlkit.comment(f"Left out: {tomlkit.string(guess.name).as_string()} ({why})"))
    return table


def _guess_classes(frame: DataFrame, label: str) -> Classes:
    values = frame.groupBy(F.lower(F.trim(named(label).cast("string"))).alias("value")).count().limit(3).collect()
    if len(values) != 2 or any(
        row.value is None or re.fullmatch(r"true|false|[-+]?[01](\.0*)?", row.value) for row in values
    ):
        return Classes()
    return Classes((min(values, key=lambda row: row["count"]).value,))


def _noted(value: Any, comment: str) -> Any:
    return tomlkit.item(value).comment(comment)
