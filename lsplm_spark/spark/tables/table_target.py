"""Scores in a table."""

import logging
import re
from collections.abc import Iterator
from contextlib import contextmanager
from urllib.parse import quote, unquote

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame, SparkSession
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.spark.failures import first_line
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.names import find, find_all
from lsplm_spark.spark.tables.days import DayRange, in_window, time_type, with_one_day
from lsplm_spark.spark.tables.sources import describe_table, provider_of

log = logging.getLogger(__name__)

_PLAIN_FILES = {"parquet", "orc", "csv", "json", "avro", "hive"}  # providers whose table is whatever files it has
_JOB = re.compile(r"/part-\d+-([\da-f-]{36})[^/]*$")  # Spark names all files of one write alike
_ANY_PARTITION = {"hive.exec.dynamic.partition.mode": "nonstrict"}


def write_table(scores: DataFrame, name: str, day: DayRange | None, version: str) -> None:
    spark = scores.sparkSession
    if spark.catalog.tableExists(name):
        _replace(scores, name, day)
    else:
        _create_table(scores, name, day)
    key = ".".join(["lsplm.version", *(day.days() if day else [])])
    try:
        spark.sql(f"alter table {name} set tblproperties ('{key}' = '{quote(version)}')")
    except (AnalysisException, Py4JJavaError) as error:  # such as a right to write but not to alter
        log.warning("The model's version could not be noted in %s: %s", name, first_line(error))


def _replace(scores: DataFrame, name: str, day: DayRange | None) -> None:
    spark, schema = scores.sparkSession, scores.sparkSession.table(name).schema
    is_plain = provider_of(spark, name) in _PLAIN_FILES
    _check_table(scores, name, day, is_plain)
    if day:
        scores = with_one_day(scores, day, schema[match_names([day.column], schema.names)[day.column]].dataType)
    scores = scores.select(find_all(scores, schema.names))  # insertInto matches by position
    log.info("Replacing %s.", f"{day.column} = {day.last} of {name}" if day else f"all of {name}")
    if is_plain:
        _add_then_delete(scores, name, day)
    else:  # Iceberg and Delta Lake do it in one commit
        scores.writeTo(name).overwrite(_rows_of(scores, day) if day else F.lit(True))


def _rows_of(scores: DataFrame, day: DayRange) -> Column:
    if time_type(scores, day.column):
        return in_window(scores, day)
    (text,), column = day.days(), find(scores, day.column)
    is_text = scores.select(column).dtypes[0][1] == "string"
    return column.isin(text, text.replace("-", "")) if is_text else column == int(text.replace("-", ""))


def _add_then_delete(scores: DataFrame, name: str, day: DayRange | None) -> None:
    """Spark's own overwrite deletes first. S3A's committers refuse its dynamic kind, and a table can turn that off."""
    spark = scores.sparkSession
    earlier = _files(spark, name, day)
    try:
        with _settings(spark, _ANY_PARTITION):
            scores.write.insertInto(name)
    except Exception:
        if earlier <= (present := _files(spark, name, day)):  # else another run has replaced them
            _delete(spark, name, present - earlier)
        raise
    _delete(spark, name, earlier)
    if len({job for file in _files(spark, name, day) for job in _JOB.findall(file)}) > 1:
        raise OSError(f"Another run wrote {name} at the same time, so it holds some rows twice. Run again.")


def _files(spark: SparkSession, name: str, day: DayRange | None) -> set[str]:
    spark.catalog.refreshTable(name)
    table = spark.table(name)
    rows = table.where(in_window(table, day)) if day else table
    listed = (row[0] for row in rows.select(F.input_file_name()).distinct().collect())
    return {file if locate(spark, file).exists() else unquote(file) for file in listed}  # only some readers escape them


def _delete(spark: SparkSession, name: str, files: set[str]) -> None:
    for file in (locate(spark, address) for address in files):
        file.delete()
        if file.exists():
            raise OSError(f"{file} could not be deleted, so {name} holds some rows twice. Check the permissions.")
    spark.catalog.refreshTable(name)


def _create_table(scores: DataFrame, name: str, day: DayRange | None) -> None:
    database = name.rpartition(".")[0]
    if database and not scores.sparkSession.catalog.databaseExists(database):
        raise InputError(f"The database {database} does not exist. Create it first.")
    writer = with_one_day(scores, day, None).write.partitionBy(day.column) if day else scores.write
    writer.format("parquet").saveAsTable(name)


def _check_table(scores: DataFrame, name: str, day: DayRange | None, is_plain: bool) -> None:
    spark, names = scores.sparkSession, scores.sparkSession.table(name).columns
    if is_plain:
        partitions = [column.name for column in spark.catalog.listColumns(name) if column.isPartition]
    else:  # it can replace a day however it is partitioned
        is_partitioned = any(key.startswith("# Partition") for key in describe_table(spark, name))
        partitions = [day.column] if day else ["some columns"] * is_partitioned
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
