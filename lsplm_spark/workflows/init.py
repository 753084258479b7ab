"""`lsplm init`: a first configuration from a look at the data."""

import re
from dataclasses import dataclass, replace
from typing import Any

import tomlkit
from pyspark.ml.linalg import VectorUDT
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.survey import NUMBER
from lsplm_spark.spark.names import named
from lsplm_spark.spark.tables.labels import Classes, read_labels
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import read_source
from lsplm_spark.spark.tables.survey import survey, text_columns

_SAMPLE = 200_000
_FEW_VALUES = 20  # whole numbers with no more distinct values than this are categories
_FEW_CLICKS = 200  # with fewer rows of one class, a held-out tenth says little
_ID_NAME = re.compile(r"(?i:(^|[\W_])(ids?|key|code|zip|sku|hash)$|(user|item|ad|movie|site|u)id$)|[a-z]I[dD]$")


@dataclass(frozen=True)
class _Profile:
    """One column in the sample."""

    name: str
    kind: T.DataType
    filled: int
    distinct: int
    numeric: bool
    fractional: bool
    spelt_as_id: bool  # with a leading zero, or too long for a double
    dated: bool
    piped: bool

    @property
    def is_number(self) -> bool:
        if isinstance(self.kind, T.FractionalType) or (self.numeric and self.fractional):
            return True
        return self.numeric and self.distinct > _FEW_VALUES and not (self.spelt_as_id or _ID_NAME.search(self.name))

    @property
    def why_left_out(self) -> str | None:
        if isinstance(self.kind, T.ArrayType | T.MapType | VectorUDT):
            return None
        if self.dated:
            return "a date or a time; for daily runs, name it in data.date"
        if isinstance(self.kind, T.StructType | T.BinaryType):
            return f"{self.kind.typeName()} gives no features"
        if not self.filled:
            return "always empty"
        if self.distinct == self.filled > 1 and not (self.piped or (self.numeric and self.fractional)):
            return "unique in every row"
        return None


def propose_config(spark: SparkSession, data: Data) -> str:
    """TOML that trains as it is. `data` holds the source, the label and whatever else the user gave."""
    frame = read_source(spark, data.train, data).frame
    roles = match_names(filter(None, (data.label, data.session, data.weight)), frame.columns, data.train)
    classes = data.classes if data.positive else _guess_classes(frame, roles[data.label])
    labelled = read_labels(frame, data.label, data.weight, classes, data.train)
    labelled.require_both_classes(data.train)
    profiles, common = _look_at(frame, roles, data)
    given = data.model_dump(exclude_unset=True)
    if classes.positive and not data.positive:
        given["positive"] = _noted(classes.positive[0], "the rarer value; check that it means a click")
    if min(labelled.clicks, labelled.others) < _FEW_CLICKS and "holdout" not in data.model_fields_set:
        given["holdout"] = _noted(0, "too few rows to hold any out for validation")
    model = {"regions": _noted(12, "the penalties are learnt; `lsplm tune` searches this")}
    sections = {"data": given, "features": _features(profiles, common), "model": model, "output": {"models": "models"}}
    return tomlkit.dumps(sections).strip()


def _look_at(frame: DataFrame, roles: dict[str, str], data: Data) -> tuple[list[_Profile], list[str]]:
    """A profile of each column without a role, and the names of those that are constant within a session."""
    ids = match_names(data.ids, frame.columns, data.train).values()
    sample = frame.limit(_SAMPLE).cache()
    try:
        profiles = _profile(sample, [field for field in frame.schema if field.name not in roles.values()])
        profiles = [replace(profile, numeric=False) if profile.name in ids else profile for profile in profiles]
        usable = [profile for profile in profiles if profile.why_left_out is None]
        if not usable:
            raise InputError(f"{data.train} has no column that could be a feature. Add some that repeat across rows.")
        # What training would refuse is refused now.
        undecided = [profile.name for profile in usable if not (profile.piped or profile.name in ids)]
        for name, numbers in survey(sample, {"wanted": F.lit(True)}, text_columns(sample, undecided)).numbers.items():
            numbers.are_decimals(name)
        return profiles, _constant_within(sample, roles[data.session], usable) if data.session else []
    finally:
        sample.unpersist()


def _features(profiles: list[_Profile], common: list[str]) -> Any:
    usable, table = [profile for profile in profiles if profile.why_left_out is None], tomlkit.table()
    split = tomlkit.inline_table()
    split.update({profile.name: "|" for profile in usable if profile.piped})
    table.add(tomlkit.comment("Remove any column that is only known after the click."))
    table["common"] = _noted(common, "the same in all rows of a session")
    table["own"] = [profile.name for profile in usable if profile.name not in common]
    table["binned"] = _noted([profile.name for profile in usable if profile.is_number], "numbers; the others are ids")
    table["split"] = _noted(split, "text that holds several values")
    for profile in profiles:
        if why := profile.why_left_out:
            table.add(tomlkit.comment(f"Left out: {tomlkit.string(profile.name).as_string()} ({why})"))
    return table


def _guess_classes(frame: DataFrame, label: str) -> Classes:
    values = frame.groupBy(F.lower(F.trim(named(label).cast("string"))).alias("value")).count().limit(3).collect()
    if len(values) != 2 or any(
        row.value is None or re.fullmatch(r"true|false|[-+]?[01](\.0*)?", row.value) for row in values
    ):
        return Classes()
    return Classes((min(values, key=lambda row: row["count"]).value,))


def _profile(sample: DataFrame, fields: list[T.StructField]) -> list[_Profile]:
    profiles = []
    for field in fields:
        text = named(field.name).cast("string")
        is_text = F.lit(isinstance(field.dataType, T.StringType))
        found = sample.agg(
            F.count(text),
            F.count_distinct(text),
            F.min(text.rlike(NUMBER)) & F.max(text.rlike(r"\d")),
            F.max(text.contains(".")),
            F.max(text.rlike(r"^0\d|^-?\d{16}")),
            F.min(text.rlike(r"^(19|20)\d\d(-\d\d-\d\d|(0[1-9]|1[0-2])[0-3]\d$)")),
            F.max(text.contains("|") & is_text),
        ).collect()[0]
        profiles.append(_Profile(field.name, field.dataType, found[0], found[1], *map(bool, found[2:])))
    return profiles


def _constant_within(sample: DataFrame, session: str, profiles: list[_Profile]) -> list[str]:
    hashes = [F.xxhash64(named(profile.name).cast("string")) for profile in profiles]
    by_session = sample.where(named(session).isNotNull()).groupBy(named(session).alias("session"))
    steady = by_session.agg(
        F.count("*").alias("rows"),
        *((F.min(value) == F.max(value)).alias(f"c{place}") for place, value in enumerate(hashes)),
    )
    found = steady.where(F.col("rows") > 1).agg(*(F.min(f"c{place}") for place in range(len(hashes)))).collect()[0]
    return [profile.name for profile, constant in zip(profiles, found, strict=True) if constant]


def _noted(value: Any, comment: str) -> Any:
    return tomlkit.item(value).comment(comment)
