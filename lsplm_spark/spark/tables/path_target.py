"""Scores at a path: a folder of Parquet or ORC files, or one CSV or JSON file, as its name says."""

import json
import logging
import secrets

from pyspark import StorageLevel
from pyspark.errors import AnalysisException
from pyspark.sql import DataFrame, SparkSession
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.errors import InputError
from lsplm_spark.model.location import Location
from lsplm_spark.model.store import read_json
from lsplm_spark.spark.names import named
from lsplm_spark.spark.tables.days import DayRange, day_of_folder, with_one_day
from lsplm_spark.spark.tables.sources import format_named, refuse_managed_table, visible
from lsplm_spark.spark.tables.text_files import TEXT_FORMATS

log = logging.getLogger(__name__)

NOTE = "_lsplm.json"  # names the model's version; readers skip what starts with an underscore
_WHOLE = "_SUCCESS"
_UNWRITABLE = ".xlsx", ".xls", ".txt", ".avro", ".feather", ".arrow", ".zip", ".libsvm", ".svm"


def write_path(scores: DataFrame, target: Location, day: DayRange | None, version: str) -> None:
    kind = format_named(target.name) or "parquet"
    if day and any(name.endswith(".parquet") for folder in visible(target)[-1:] for name in visible(target / folder)):
        kind = "parquet"  # an earlier release wrote that under any name
    note = json.dumps({"version": version} | ({"day": _span(day)} if day else {})).encode()
    if target.name.lower().endswith(_UNWRITABLE):
        raise InputError(f"{target}: scores are not written in that format. Use .csv, .tsv, .jsonl, .orc or .parquet.")
    if kind in TEXT_FORMATS:  # one file has no partitions
        _check_same_day(target, day)
        day = None
    refuse_managed_table(target)
    _check_earlier(scores.sparkSession, target, day, kind)
    aside = (target if day else target.parent) / f"_lsplm-{secrets.token_hex(4)}"
    new = aside / "new"
    try:
        if kind in TEXT_FORMATS:
            _write_text(scores, new, kind, target.name.lower().endswith(".gz"))
            if not target.exists():  # or after a kill, the file would pass for someone else's
                _note_beside(target).write(note)
            if target.is_folder():  # an earlier release wrote Parquet under any name
                _swap(new / visible(new)[0], target, aside / "old")
            else:
                (new / visible(new)[0]).replace(target)
            _note_beside(target).write(note)
            return
        writer = with_one_day(scores, day, None).write.partitionBy(day.column) if day else scores.write
        writer.format(kind).save(str(new))
        if day:
            (written,) = visible(new)
            earlier = [name for name in visible(target) if day_of_folder(name, day.column) in day.days()]
            new, target = new / written, target / (earlier or [written])[0]
        (new / NOTE).write(note)
        (new / _WHOLE).write(b"")
        log.info("Replacing %s." if target.exists() else "Writing %s.", target)
        if target.renames_at_once:
            _swap(new, target, aside / "old")
        else:
            _add_then_delete(new, target)
    finally:
        (aside / "new").delete()
        if not aside.names():
            aside.delete()


def _span(day: DayRange) -> str:
    return "..".join(sorted({day.days()[0], day.days()[-1]}))


def _note_beside(file: Location) -> Location:
    return file.parent / f"_{file.name}{NOTE}"


def _check_same_day(file: Location, day: DayRange | None) -> None:
    if (
        day
        and file.exists()
        and _note_beside(file).exists()
        and (earlier := read_json(_note_beside(file)).get("day")) not in (None, _span(day), *day.days())
    ):
        raise InputError(f"{file} holds the scores of {earlier}. Put the day in the file's name, or write to a folder.")


def _write_text(scores: DataFrame, folder: Location, kind: str, packed: bool) -> None:
    """All tasks score, and then one writes."""
    options = {"compression": "gzip" if packed else "none"}
    if kind != "json":
        options |= {"header": "true", "sep": "\t" if kind == "tsv" else ",", "escape": '"'}
        options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
        nested = [field.name for field in scores.schema if not isinstance(field.dataType, T.AtomicType)]
        as_text = {name: F.get_json_object(F.to_json(F.struct(named(name).alias("v"))), "$.v") for name in nested}
        scores = scores.withColumns(as_text)
    try:
        scores.persist(StorageLevel.DISK_ONLY).count()
        scores.coalesce(1).write.options(**options).format("json" if kind == "json" else "csv").save(str(folder))
    finally:
        scores.unpersist()


def _check_earlier(spark: SparkSession, target: Location, day: DayRange | None, kind: str) -> None:
    """Only earlier scores of the same layout are ever replaced."""
    names = visible(target)
    if day and any(day_of_folder(name, day.column) is None for name in names):
        raise InputError(f'{target} is not partitioned by "{day.column}". Choose another folder, or leave out --date.')
    if not day and any("=" in name for name in names):
        remedy = "Choose another name." if kind in TEXT_FORMATS else "Pass --date, or choose another folder."
        raise InputError(f"{target} is partitioned, and would be replaced whole. {remedy}")
    if not _holds_scores(spark, target / names[-1] if day and names else target, kind):
        raise InputError(f"{target} exists and holds something other than scores. Choose another path, or remove it.")


def _holds_scores(spark: SparkSession, place: Location, kind: str) -> bool:
    if place.exists() and not place.is_folder():
        return kind in TEXT_FORMATS and _note_beside(place).exists()
    files = visible(place)
    if not files or (place / NOTE).exists():
        return all(name.startswith("part-") for name in files)
    try:
        return all(name.endswith(".parquet") for name in files) and "score" in spark.read.parquet(str(place)).columns
    except AnalysisException:
        return False


def _add_then_delete(new: Location, target: Location) -> None:
    """With no rename to rely on, the earlier files stay until all new ones are there. Meanwhile there is no marker."""
    earlier, added, was_whole = visible(target), visible(new), (target / _WHOLE).exists()
    (target / _WHOLE).delete()
    if not earlier:  # or after a kill, the files would pass for someone else's
        (target / NOTE).write((new / NOTE).read())
    try:
        for name in added:
            if not (new / name).move(target / name):
                raise OSError(f"{target / name} exists already")
    except Exception:
        for name in added:
            (target / name).delete()
        if was_whole:
            (target / _WHOLE).write(b"")
        raise
    for name in earlier:
        (target / name).delete()
    if visible(target) != added:
        raise OSError(f"Another run wrote {target} at the same time. Run again.")
    for name in (NOTE, _WHOLE):
        (new / name).replace(target / name)


def _swap(new: Location, target: Location, old: Location) -> None:
    """Either rename can fail, and on a mounted object store even half-way."""
    is_ours = False  # whether what lies at the target is a part of the new scores
    try:
        if target.exists():
            target.move(old)
        is_ours = True
        if not new.move(target):
            is_ours = False
            old.delete()
            raise OSError(f"Another run wrote {target} at the same time")
    except BaseException:
        _restore(old, target, is_ours)
        raise
    old.delete()


def _restore(old: Location, target: Location, clear: bool) -> None:
    try:
        if clear:
            target.delete()
        if old.exists() and not old.move(target):
            for name in old.names():
                (old / name).move(target / name)
            old.delete()
    except Exception:
        log.warning("The earlier scores could not be put back, and are in %s.", old)
