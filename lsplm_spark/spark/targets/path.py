"""Scores at a path: a folder of Parquet or ORC files, or one CSV or JSON file, as its name says."""

import logging
from dataclasses import replace

from pyspark.sql import DataFrame
from pyspark.sql import functions as F
from pyspark.sql import types as T

from lsplm_spark.model.location import Location
from lsplm_spark.model.ownership import replace_file
from lsplm_spark.spark.names import named
from lsplm_spark.spark.tables.days import DayRange, with_one_day
from lsplm_spark.spark.tables.sources import visible
from lsplm_spark.spark.targets.formulas import without_formulas
from lsplm_spark.spark.targets.path_mark import (
    NOTE,
    WHOLE,
    Note,
    format_of_target,
    is_one_file,
    note_beside,
    partitions_of,
)
from lsplm_spark.spark.targets.swapping import Aside, aside_in

log = logging.getLogger(__name__)

# Spark's own formats end at milliseconds, and a time that is cut short no longer joins with its source.
_MOMENT = "yyyy-MM-dd'T'HH:mm:ss.SSSSSS"
_TIMES = {"timestampFormat": f"{_MOMENT}XXX", "timestampNTZFormat": _MOMENT}


def write_path(scores: DataFrame, target: Location, day: DayRange | None, version: str) -> int:
    """The target has passed `require_own_path`. The result counts the cells that were kept from being formulas."""
    guarded = 0
    kind, note = format_of_target(target.name), Note.of(version, day)
    if is_one_file(target.name):
        if kind != "json":
            scores, guarded = without_formulas(scores)
        with aside_in(target.parent, target.name) as aside:
            _write_text(scores, aside.new, kind, packed=target.name.lower().endswith(".gz"))
            _publish_file(aside, target, note)
    elif day:
        with aside_in(target, day.days()[0]) as aside:
            with_one_day(scores, day, None).write.partitionBy(day.column).format(kind).save(str(aside.new))
            (written,) = visible(aside.new)
            earlier = partitions_of(target, day)
            _publish_folder(aside, aside.new / written, target / (earlier[0] if earlier else written), note)
    else:
        with aside_in(target.parent, target.name) as aside:
            scores.write.format(kind).save(str(aside.new))
            _publish_folder(aside, aside.new, target, note)
    return guarded


def _publish_folder(aside: Aside, new: Location, target: Location, note: Note) -> None:
    (new / NOTE).write(note.to_file())
    (new / WHOLE).write(b"")
    log.info("Replacing %s." if target.exists() else "Writing %s.", target)
    aside.replace_folder(new, target)


def _publish_file(aside: Aside, target: Location, note: Note) -> None:
    """The note covers both files until the new one is there, or after a kill either would pass for someone else's."""
    aside.require_intact()
    new = aside.new / visible(aside.new)[0]
    note = replace(note, sizes=[new.size])
    if target.is_folder():  # an empty one
        target.delete()
    earlier = Note.beside(target) if target.exists() else None
    meanwhile = replace(earlier, sizes=[target.size, new.size]) if earlier else note
    replace_file(note_beside(target), meanwhile.to_file(), aside.new)
    new.replace(target)
    replace_file(note_beside(target), note.to_file(), aside.new)


def _write_text(scores: DataFrame, folder: Location, kind: str, packed: bool) -> None:
    options = _TIMES | {"compression": "gzip" if packed else "none"}
    if kind != "json":
        options |= {"header": "true", "sep": "\t" if kind == "tsv" else ",", "escape": '"'}
        options |= {"ignoreLeadingWhiteSpace": "false", "ignoreTrailingWhiteSpace": "false"}
        nested = [field.name for field in scores.schema if not isinstance(field.dataType, T.AtomicType)]
        wrapped = {name: F.to_json(F.struct(named(name).alias("v")), _TIMES) for name in nested}
        scores = scores.withColumns({name: F.get_json_object(text, "$.v") for name, text in wrapped.items()})
    scores.coalesce(1).write.options(**options).format("json" if kind == "json" else "csv").save(str(folder))
