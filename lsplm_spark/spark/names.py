"""Referring to users' columns, whatever characters their names hold."""

from collections.abc import Iterable

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.features.encoder import match_names

# Working columns, named so that no user's column is likely to clash.
LABEL, WEIGHT, SESSION, PART = "__lsplm_label", "__lsplm_weight", "__lsplm_session", "__lsplm_part"
USER, DRAW, LATEST = "__lsplm_user", "__lsplm_draw", "__lsplm_latest"
# Values of PART. The rows for levelling are a second sample of those that `data.keep_negatives` left out.
TRAINING, STOPPING, PROMOTION, LEVELLING = range(4)


def named(name: str) -> Column:
    """The column of exactly this name: a dot in it is no field access."""
    return F.col("`" + name.replace("`", "``") + "`")


def find(frame: DataFrame, name: str) -> Column:
    """The column that a user means by `name`, or an error that offers the closest."""
    return named(match_names([name], frame.columns)[name])


def find_all(frame: DataFrame, names: Iterable[str]) -> list[Column]:
    """Those columns, each under the name by which it was asked for."""
    return [named(found).alias(name) for name, found in match_names(names, frame.columns).items()]


def as_double(name: str) -> Column:
    """One of our own working columns as a number, or null. A plain cast throws in ANSI mode."""
    return F.expr(f"try_cast({name} as double)")


def hash_of(column: Column) -> Column:
    """Null for null, which `xxhash64` alone would give a hash."""
    return F.when(column.isNotNull(), F.xxhash64(column))


def by_place(frame: DataFrame) -> DataFrame:
    """Under names that are safe in `mapInArrow`, which minds dots and backticks."""
    return frame.toDF(*(f"c{place}" for place in range(len(frame.columns))))
