"""Writing scores so that a failure leaves the earlier ones, and one day never touches another."""

import secrets
from collections.abc import Iterator
from contextlib import contextmanager

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.model.location import Location
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.names import find, find_all, named
from lsplm_spark.spark.tables.days import DayRange, day_of, day_of_folder
from lsplm_spark.spark.tables.sources import table_name, visible

_ONLY_THE_PARTITIONS_WRITTEN = {
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "hive.exec.dynamic.partition.mode": "nonstrict",
}


def write_target(scores: DataFrame, address: str, day: DayRange | None) -> None:
    """Replace the target, or with `day` that one partition of it."""
    if name := table_name(address):
        _write_table(scores, name, day)
    else:
        _write_path(scores, locate(scores.sparkSession, address), day)


def refuse_overlap(spark: SparkSession, target: str, source: str) -> None:
    """Scores must not replace their own input."""
    written, read = (
        name.lower().removeprefix("default.") if (name := table_name(address)) else str(locate(spark, address))
        for address in (target, source)
    )
    if f"{read}/".startswith(f"{written}/") or written.startswith(f"{read}/"):
        raise InputError(f"The output {target} overlaps the input {source}. Write the scores somewhere else.")


def _write_path(scores: DataFrame, target: Location, day: DayRange | None) -> None:
    _check_folder(scores.sparkSession, target, day)
    aside = (target if day else target.parent) / f"_lsplm-{secrets.token_hex(4)}"  # readers skip such names
    try:
        if day is None:
            scores.write.parquet(str(aside / "new"))
            _swap(aside / "new", target, aside / "old")
            return
        _with_one_day(scores, day, None).write.partitionBy(day.column).parquet(str(aside / "new"))
        (written,) = visible(aside / "new")
        earlier = [name for name in visible(target) if day_of_folder(name, day.column) in day.days()]
        _swap(aside / "new" / written, target / (earlier or [written])[0], aside / "old")
    finally:
        (aside / "new").delete()
        if not aside.names():
            aside.delete()


def _check_folder(spark: SparkSession, target: Location, day: DayRange | None) -> None:
    """Only earlier scores of the same layout are ever replaced."""
    names = visible(target)
    if day and any(day_of_folder(name, day.column) is None for name in names):
        raise InputError(f'{target} is not partitioned by "{day.column}". Choose another folder, or leave out --date.')
    if not day and any("=" in name for name in names):
        raise InputError(
            f"{target} is partitioned, and would be replaced whole. Pass --date, or choose another folder."
        )
    sample = target / names[-1] if day and names else target
    files = visible(sample)
    is_file = sample.exists() and not sample.is_folder()
    if (
        is_file
        or not all(name.endswith(".parquet") for name in files)
        or (files and "score" not in spark.read.parquet(str(sample)).columns)
    ):
        raise InputError(f"{target} exists and holds something other than scores. Choose another path, or remove it.")


def _swap(new: Location, target: Location, old: Location) -> None:
    if target.exists():
        target.move(old)
    try:
        if not new.move(target):
            raise OSError(f"Another run wrote {target} at the same time")
    finally:
        if old.exists() and not old.move(target):  # the move succeeds only where the new scores did not arrive
            old.delete()


def _write_table(scores: DataFrame, name: str, day: DayRange | None) -> None:
    spark = scores.sparkSession
    if not spark.catalog.tableExists(name):
        _create_table(scores, name, day)
        return
    _check_table(scores, name, day)
    schema = spark.table(name).schema
    if day:
        scores = _with_one_day(scores, day, schema[match_names([day.column], schema.names)[day.column]].dataType)
    # insertInto matches by position. Without partitions it also deletes first, so the scores are computed before.
    ordered = scores.select(find_all(scores, schema.names))
    with _settings(spark, _ONLY_THE_PARTITIONS_WRITTEN):
        try:
            if day is None:
                ordered.persist(StorageLevel.DISK_ONLY).count()
            ordered.write.insertInto(name, overwrite=True)
        finally:
            ordered.unpersist()


def _create_table(scores: DataFrame, name: str, day: DayRange | None) -> None:
    database = name.rpartition(".")[0]
    if database and not scores.sparkSession.catalog.databaseExists(database):
        raise InputError(f"The database {database} does not exist. Create it first.")
    writer = _with_one_day(scores, day, None).write.partitionBy(day.column) if day else scores.write
    writer.format("parquet").saveAsTable(name)


def _check_table(scores: DataFrame, name: str, day: DayRange | None) -> None:
    columns = scores.sparkSession.catalog.listColumns(name)
    names, partitions = [column.name for column in columns], [column.name for column in columns if column.isPartition]
    if [column.lower() for column in partitions] != ([day.column.lower()] if day else []):
        raise InputError(
            f"The table {name} is partitioned by {', '.join(partitions) or 'nothing'}. Pass --date for a table "
            "partitioned by the date column alone, and leave it out for one with no partitions."
        )
    if sorted(map(str.lower, scores.columns)) != sorted(map(str.lower, names)):
        raise InputError(
            f"The table {name} has the columns {', '.join(names)}, and the scores have "
            f"{', '.join(scores.columns)}. Make them agree, with --keep."
        )


def _with_one_day(scores: DataFrame, day: DayRange, kind: T.DataType | None) -> DataFrame:
    """The date column as a partition's value: of the table's type, or else of its own without any time of day."""
    column = find(scores, day.column)
    own = scores.select(column).schema[0].dataType
    compact = F.regexp_replace(day_of(column), "-", "")
    if isinstance(kind or own, T.IntegralType):
        value = compact.cast(kind or own)
    elif isinstance(kind or own, T.StringType):
        value = F.when(column.cast("string") == compact, compact).otherwise(day_of(column))
    else:
        value = day_of(column).cast("date")
    others = [named(name) for name in scores.columns if name.lower() != day.column.lower()]
    return scores.select(*others, value.alias(day.column))


@contextmanager
def _settings(spark: SparkSession, settings: dict[str, str]) -> Iterator[None]:
    earlier = {key: spark.conf.get(key, None) for key in settings}
    for key, value in settings.items():
        spark.conf.set(key, value)
    try:
        yield
    finally:
        for key, before in earlier.items():
            if before is None:
                spark.conf.unset(key)
            else:
                spark.conf.set(key, before)
