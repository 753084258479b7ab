"""Scores at a path: a folder of Parquet or ORC files, or one CSV or JSON file, as its name says."""

import logging
from dataclasses import replace

import pyarrow as pa

from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.interface import Table
from lsplm_spark.location import Location
from lsplm_spark.ownership import replace_file
from lsplm_spark.pipeline.read.columns import select
from lsplm_spark.pipeline.read.folders import visible
from lsplm_spark.pipeline.write.formulas import without_formulas
from lsplm_spark.pipeline.write.path_mark import (
    NOTE,
    WHOLE,
    Note,
    format_of_target,
    is_one_file,
    note_beside,
    partitions_of,
)
from lsplm_spark.pipeline.write.swapping import Aside, aside_in

log = logging.getLogger(__name__)


def write_path(scores: Table, target: Location, day: DayRange | None, note: Note) -> int:
    """The target has passed `require_own_path`. The result counts the cells that were kept from being formulas."""
    guarded = 0
    kind = format_of_target(target.name)
    if is_one_file(target.name):
        if kind != "json":
            scores, guarded = without_formulas(scores)
        with aside_in(target.parent, target.name) as aside:
            scores.write(aside.new, kind, packed=target.name.lower().endswith(".gz"))
            _publish_file(aside, target, note)
    elif day:
        with aside_in(target, day.days()[0]) as aside:
            others = [at for at, name in enumerate(scores.schema.names) if name.lower() != day.column.lower()]
            scores.pick(others, [scores.schema.names[at] for at in others]).write(aside.new, kind)
            partition = next(iter(partitions_of(target, day)), None) or _partition_name(scores, day)
            _publish_folder(aside, aside.new, target / partition, note)
    else:
        with aside_in(target.parent, target.name) as aside:
            scores.write(aside.new, kind)
            _publish_folder(aside, aside.new, target, note)
    return guarded


def _partition_name(scores: Table, day: DayRange) -> str:
    """The day is spelt as 20261201 where the scores have it so, or as a number."""
    usual, compact = day.spellings()
    values = select(scores, [day.column]).first_rows(1).column(0)
    is_compact = pa.types.is_integer(values.type) or values.to_pylist() == [compact]
    return f"{day.column}={compact if is_compact else usual}"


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
