"""Opening a source: a path, `table:db.name`, or `sql:` and a query."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, field, replace
from datetime import date
from functools import partial

from lsplm_spark.config.data import Reading
from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.addresses import is_pattern, query_of, table_name
from lsplm_spark.engines.files.formats import (
    DELIMITED,
    NULL_PARTITION,
    TEXT_FORMATS,
    format_of,
    refuse_managed_table,
    visible,
)
from lsplm_spark.engines.interface import Engine, Files, Table
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import match_names
from lsplm_spark.location import Location
from lsplm_spark.pipeline.read.day_spellings import day_of_folder
from lsplm_spark.pipeline.read.days import (
    DayFilter,
    check_days,
    count_days,
    latest_day,
    latest_partition,
    pruning_for,
    require_days,
)
from lsplm_spark.pipeline.read.left_out import LeftOut

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Source:
    name: str  # in messages
    table: Table  # with a window, its rows and perhaps some others
    window: DayRange | None = None  # with its last day filled in
    is_text: bool = False  # then no column has a type of its own
    is_headless: bool = False  # CSV without a header
    lines: int = 0  # of text files, the sound ones
    left_out: LeftOut = field(default_factory=LeftOut)


def read_source(engine: Engine, address: str, reading: Reading, window: DayRange | None = None) -> Source:
    """Each day of a window must have rows."""
    source = open_source(engine, address, reading, window)
    if source.window is None:
        return source
    days = count_days(source.table, source.window.column, DayFilter.of(source.window, source.table))
    check_days(source.window, days, address)
    return replace(source, left_out=replace(source.left_out, no_day=days.get(None, 0)))


def open_source(
    engine: Engine, address: str, reading: Reading, window: DayRange | None, cleanup: ExitStack | None = None
) -> Source:
    """Settles the window's last day, and leaves the exact choice of its rows to the caller."""
    if name := table_name(address):
        source = Source(address, engine.catalog.read(name, None), window)
    elif (query := query_of(address)) is not None:
        source = Source(address, engine.catalog.query(query), window)
    else:
        source = _open_path(engine, address, reading, window, cleanup)
    if (window := source.window) is None:
        return source
    match_names([window.column], source.table.schema.names)
    read = partial(engine.catalog.read, name) if name else source.table.pruned
    if window.last is None:
        listed = engine.catalog.partition_values(name, window.column) if name else []
        last = latest_partition(listed, window.column, address, read) or latest_day(
            source.table, window.column, address
        )
        window = replace(window, last=last)
    return replace(source, table=read(pruning_for(window)), window=window)


def _open_path(
    engine: Engine, address: str, reading: Reading, window: DayRange | None, cleanup: ExitStack | None
) -> Source:
    location = engine.locate(address)
    paths = [address]
    base = None
    refuse_managed_table(location)
    if not location.exists() and not is_pattern(address):
        raise InputError(
            f"{address} does not exist. Check the path; a table is written table:db.name, and a query sql:select ..."
        )
    days = {name: day for name in visible(location) if window and (day := day_of_folder(name, window.column))}
    if window and days:  # other days' folders are not even listed, and the schema is the window's own
        window = replace(window, last=window.last or date.fromisoformat(max(days.values())))
        require_days(window, set(days.values()), address)
        folders = [location / name for name, day in days.items() if day in window.days()]
        no_day = [location / name for name in visible(location) if name.endswith(NULL_PARTITION)]  # to be counted
        paths = [str(folder) for folder in folders + no_day]
        base = str(location)
        location = folders[-1]
    if "recursivefilelookup" not in reading.reader_options:
        _warn_of_subfolders([engine.locate(path) for path in paths])
    kind = format_of(location, reading)
    scan = engine.scan(Files(address, paths, base, kind, reading), cleanup)
    is_headless = kind in DELIMITED and reading.is_headless
    return Source(address, scan.table, window, kind in TEXT_FORMATS, is_headless, scan.lines, LeftOut(scan.malformed))


def _warn_of_subfolders(folders: list[Location]) -> None:
    """Only those such as `site=a` are read. A name with a dot is taken for a file, since asking takes time."""
    plain = (folder / name for folder in folders for name in visible(folder) if not {"=", "."} & set(name))
    if skipped := [str(place) for place in plain if place.is_folder()]:
        log.warning(
            "Not reading the folder %s. To read it too, write the source as a pattern with *.", ", ".join(skipped[:5])
        )
