"""Scores in a table."""

from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote

from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.spark.hadoop import hadoop_file
from lsplm_spark.spark.names import find_all
from lsplm_spark.spark.tables.days import DayRange, in_window, with_one_day

_PLAIN_FILES = {"parquet", "orc", "csv", "json", "avro", "hive"}  # providers whose table is whatever files it has
_ONLY_THE_PARTITIONS_WRITTEN = {
    "spark.sql.sources.partitionOverwriteMode": "dynamic",
    "hive.exec.dynamic.partition.mode": "nonstrict",
}


def write_table(scores: DataFrame, name: str, day: DayRange | None, version: str) -> None:
    spark = scores.sparkSession
    if spark.catalog.tableExists(name):
        _replace(scores, name, day)
    else:
        _create_table(scores, name, day)
    key = ".".join(["lsplm.version", *(day.days() if day else [])])
    spark.sql(f"alter table {name} set tblproperties ('{key}' = '{quote(version)}')")


def _replace(scores: DataFrame, name: str, day: DayRange | None) -> None:
    """Spark's own overwrite deletes before it writes or renames. So the new files are added, and then the old go."""
    spark = scores.sparkSession
    _check_table(scores, name, day)
    schema = spark.table(name).schema
    if day:
        scores = with_one_day(scores, day, schema[match_names([day.column], schema.names)[day.column]].dataType)
    writer = scores.select(find_all(scores, schema.names)).write  # insertInto matches by position
    facts = {row[0]: row[1] for row in spark.sql(f"describe formatted {name}").collect()}
    with _settings(spark, _ONLY_THE_PARTITIONS_WRITTEN):
        if facts.get("Provider", "").lower() not in _PLAIN_FILES:  # it has transactions of its own
            writer.insertInto(name, overwrite=True)
            return
        earlier = _files(spark, name, day)
        try:
            writer.insertInto(name)
        except Exception:
            _delete(spark, name, _files(spark, name, day) - earlier)
            raise
    _delete(spark, name, earlier)


def _files(spark: SparkSession, name: str, day: DayRange | None) -> set[str]:
    spark.catalog.refreshTable(name)
    table = spark.table(name)
    rows = table.where(in_window(table, day)) if day else table
    return {row[0] for row in rows.select(F.input_file_name()).distinct().collect()}


def _delete(spark: SparkSession, name: str, files: set[str]) -> None:
    for uri in files:
        path, settings = hadoop_file(spark, uri)
        if not path.getFileSystem(settings).delete(path, False):
            raise OSError(f"{uri} could not be deleted, so {name} holds some rows twice. Check the permissions.")
    spark.catalog.refreshTable(name)


def _create_table(scores: DataFrame, name: str, day: DayRange | None) -> None:
    database = name.rpartition(".")[0]
    if database and not scores.sparkSession.catalog.databaseExists(database):
        raise InputError(f"The database {database} does not exist. Create it first.")
    writer = with_one_day(scores, day, None).write.partitionBy(day.column) if day else scores.write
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
