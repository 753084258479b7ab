"""What each column holds, judged by the source's first rows."""

import pickle
import re
from collections.abc import Iterator
from dataclasses import dataclass
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.column import Column
from lsplm_spark.features.encoder import match_names
from lsplm_spark.features.plan import ID_NAME, SAMPLE, Hints, Holds
from lsplm_spark.features.profile import Profile
from lsplm_spark.features.spec import FeatureSpec
from lsplm_spark.features.survey import Numbers, Survey
from lsplm_spark.features.terms import terms_of
from lsplm_spark.features.working_columns import LABEL, SESSION
from lsplm_spark.spark.names import named, with_fields
from lsplm_spark.spark.tables.kinds import holds, planner_of
from lsplm_spark.spark.tables.settings import Data

_ROWS, _CELLS = 200_000, 20_000_000
_FEW_VALUES = 20  # whole numbers with no more distinct values than this are categories
_MOST_KEYS = 50  # of a JSON object whose keys are taken for fields
_MOST_SLOTS = 1000
_POSITION_NAME = re.compile(r"(?i)((ad|item|slot|list|display|show)[\W_]?)?position|pos")
_NESTED = Holds.ARRAY, Holds.MAP, Holds.VECTOR
_TIME_NAME = re.compile(r"(?i)time|stamp|(^|[\W_])(ts|at|date|epoch|hour)($|[\W_])")


@dataclass(frozen=True)
class Guess:
    name: str
    holds: Holds
    profile: Profile
    is_id: bool  # by the user's word
    fault: str | None  # why the encoder refuses it

    @property
    def written(self) -> str | None:
        """How it spells a time. A number needs a name that says so too."""
        if self.holds is Holds.TIME:
            return "iso"
        is_told = self.profile.written == "iso" or (_TIME_NAME.search(self.name) and not ID_NAME.search(self.name))
        return self.profile.written if is_told and not self.is_id else None

    @property
    def has_days(self) -> bool:
        return self.profile.dated or self.written in ("iso", "%y%m%d%H")

    @property
    def may_be_either(self) -> bool:
        """Whole numbers of which neither the name nor the spelling says whether they are ids."""
        profile = self.profile
        is_plain = not (
            profile.numbers.decimals or profile.spelt_as_id or ID_NAME.search(self.name) or self.is_position
        )
        return self._has_numbers and profile.numbers.are_whole and is_plain and profile.distinct > _FEW_VALUES

    @property
    def is_number(self) -> bool:
        if self.may_be_either:
            return not self.profile.evidence.are_ids
        numbers, looks_like_ids = self.profile.numbers, self.profile.spelt_as_id or ID_NAME.search(self.name)
        return self._has_numbers and (not numbers.are_whole or (bool(numbers.decimals) and not looks_like_ids))

    @property
    def is_an_id_of_every_row(self) -> bool:
        """Such a column is known before the click, however well it predicts one."""
        return bool(ID_NAME.search(self.name)) and self.profile.filled == self.profile.rows

    @property
    def is_position(self) -> bool:
        is_slot = self._has_numbers and self.profile.numbers.are_whole and 1 < self.profile.distinct <= _MOST_SLOTS
        return bool(is_slot and _POSITION_NAME.fullmatch(self.name))

    @property
    def is_split(self) -> bool:
        return bool(self.profile.separator) and self.holds is Holds.TEXT and not self.written

    @property
    def why_left_out(self) -> str | None:
        profile = self.profile
        if self.fault or not profile.filled:
            return self.fault or "always empty"
        if self.written:
            return None
        if profile.dated:
            return "a date"
        is_measure = self.is_number and (self.holds is Holds.FRACTION or profile.numbers.decimals)
        if profile.distinct == profile.filled > 1 and not (self.is_split or is_measure or self.holds in _NESTED):
            return "unique in every row"
        return None

    @property
    def _has_numbers(self) -> bool:
        numbers = self.profile.numbers
        return not (self.is_id or self.written or self.holds in _NESTED or numbers.stray) and bool(
            len(numbers.histogram.values)
        )


def look_at(frame: DataFrame, names: list[str], data: Data, is_text: bool) -> list[Guess]:
    """A guess for each of these columns of a labelled frame, or for each field of one that is a struct."""
    names = [leaf for name in names for leaf in _leaves(frame, name)]
    frame = with_fields(frame, names)
    ids = match_names(data.ids, frame.columns, data.train).values()
    types, faults, nested = {name: frame.schema[name].dataType for name in names}, {}, list[Column]()
    for name, kind in types.items():
        if holds(kind) in _NESTED:
            nested += (
                planner_of(frame, FeatureSpec(own=[name]), Hints(is_text, {name} & set(ids))).plan(Survey()).columns
            )
        elif holds(kind) in (Holds.OTHER, Holds.STRUCT):
            faults[name] = f"{kind.typeName()} gives no features"
    texts = [named(name).cast("string") for name in names]
    texts = [
        F.xxhash64(text) if holds(types[name]) in _NESTED else text for name, text in zip(names, texts, strict=True)
    ]
    columns = [
        F.col(LABEL),
        F.col(SESSION),
        *(text.cast("string") for text in texts),
        *(named(each.name) for each in nested),
    ]
    sample = frame.select([column.alias(f"c{place}") for place, column in enumerate(columns)])
    sample = sample.limit(min(_ROWS, _CELLS // len(columns))).coalesce(1)
    profiles, refused = pickle.loads(sample.mapInArrow(partial(_profile, nested), "found binary").collect()[0][0])
    return [
        Guess(name, holds(types[name]), profile, name in ids, (faults | refused).get(name))
        for name, profile in zip(names, profiles, strict=True)
    ]


def _leaves(frame: DataFrame, name: str) -> list[str]:
    """A map of text, which is how JSON's objects are read, counts as a struct unless all its values are numbers."""
    frame = with_fields(frame, [name])
    kind, fields = frame.schema[name].dataType, []
    if isinstance(kind, T.StructType):
        fields = kind.names
    elif isinstance(kind, T.MapType) and kind.keyType == kind.valueType == T.StringType():
        maps = [row[0] for row in frame.select(named(name)).where(named(name).isNotNull()).take(SAMPLE)]
        keys, values = (
            sorted({key for each in maps for key in each}),
            [value for each in maps for value in each.values()],
        )
        fields = keys if len(keys) <= _MOST_KEYS and Numbers.of(pa.array(values, pa.string()), name).stray else []
    return [leaf for field in fields if "." not in field for leaf in _leaves(frame, f"{name}.{field}")] or [name]


def _profile(nested: list[Column], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    """A batch holds the label, the session, each column as text, and then the `nested` ones as they are."""
    refused, texts = {}, []
    for batch in batches:
        first = batch.num_columns - len(nested)
        texts.append(batch.select(range(first)))
        for column, values in zip(nested, batch.columns[first:], strict=True):
            try:
                terms_of(column, values)
            except InputError as error:
                refused[column.name] = str(error).rstrip(".")
    clicked, sessions, *columns = (column.combine_chunks() for column in pa.Table.from_batches(texts).columns)
    profiles = [Profile.of(column, sessions, np.array(clicked)) for column in columns]
    yield pa.RecordBatch.from_pydict({"found": [pickle.dumps((profiles, refused))]})
