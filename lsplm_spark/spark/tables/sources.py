"""Reading a source: a path on any file system that Spark reaches, `table:db.name`, or `sql:` and a query."""

import re
from contextlib import ExitStack, suppress
from dataclasses import dataclass, field, replace
from datetime import date

from py4j.protocol import Py4JJavaError
from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.model.location import Location
from lsplm_spark.spark.failures import first_line
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.names import find
from lsplm_spark.spark.tables.days import (
    DayRange,
    day_of_folder,
    in_window,
    latest_day,
    may_matter,
    require_days,
    survey_days,
    time_type,
)
from lsplm_spark.spark.tables.left_out import LeftOut
from lsplm_spark.spark.tables.settings import Reading
from lsplm_spark.spark.tables.text_files import TEXT_FORMATS, read_text
from lsplm_spark.spark.tables.typed_files import read_typed

_TABLE, _QUERY = "table:", "sql:"
_FORMATS = {"parquet": "parquet", "orc": "orc", "csv": "csv", "tsv": "tsv", "libsvm": "libsvm", "svm": "libsvm"}
_FORMATS |= dict.fromkeys(["json", "jsonl", "ndjson"], "json")
_NULL_PARTITION = "=__HIVE_DEFAULT_PARTITION__"
_DELIMITED = {"csv", "tsv"}
_MANAGED = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}  # by the folder of its log


@dataclass(frozen=True)
class Source:
    frame: DataFrame
    is_text: bool  # then no column has a type of its own
    window: DayRange | None  # with its last day filled in
    is_headless: bool = False  # CSV without a header
    lines: int = 0  # of text files, the sound ones
    left_out: LeftOut = field(default_factory=LeftOut)


def table_name(address: str) -> str | None:
    """None for a path."""
    if not address.startswith(_TABLE):
        return None
    name = address.removeprefix(_TABLE)
    if not re.fullmatch(r"\w+(\.\w+){0,2}", name):
        raise InputError(f'"{name}" is no table name. Write table:db.name, with letters, digits and underscores.')
    return name


def query_of(address: str) -> str | None:
    return address.removeprefix(_QUERY).strip().rstrip(";") if address.startswith(_QUERY) else None


def read_source(spark: SparkSession, address: str, reading: Reading, window: DayRange | None = None) -> Source:
    """With a window, only its days are read, and each must have rows."""
    source = open_source(spark, address, reading, window)
    if source.window is None:
        return source
    days = survey_days(source.frame, source.window, address, {}, []).days.totals
    left_out = replace(source.left_out, no_day=int(days[None][0]) if None in days else 0)
    return replace(source, frame=source.frame.where(in_window(source.frame, source.window)), left_out=left_out)


def open_source(
    spark: SparkSession, address: str, reading: Reading, window: DayRange | None, cleanup: ExitStack | None = None
) -> Source:
    """Settles the window's last day, and leaves the choice of its rows to the caller.

    Checking text files takes a read of its own. With `cleanup`, that read caches them until it closes.
    """
    partitions, values = list[str](), None
    try:
        if (query := query_of(address)) is not None:
            source = Source(_run_query(spark, query), False, window)
        elif name := table_name(address):
            if not spark.catalog.tableExists(name):
                raise InputError(f"The table {name} does not exist. Check its name and the metastore's settings.")
            source = Source(spark.table(name), False, window)
            values = _partition_values(source.frame, name, window.column) if window else None
            if window and not window.last and values is None:
                with suppress(AnalysisException):  # a view, or a table without partitions
                    partitions = [row[0] for row in spark.sql(f"show partitions {name}").collect()]
                if not partitions and provider_of(spark, name) == "delta":  # its log lists the files
                    partitions = source.frame.inputFiles()
        else:
            source = _read_path(spark, address, reading, window, cleanup)
    except (AnalysisException, IllegalArgumentException) as error:
        raise InputError(f"{address} cannot be read: {first_line(error)} Check data.format and data.options.") from None
    if (window := source.window) is None:
        return source
    frame = source.frame
    window = replace(window, last=window.last or latest_day(values or frame, window.column, address, partitions))
    if values is not None:
        column, wanted = find(frame, window.column), values.where(may_matter(values, window)).distinct().collect()
        frame = frame.where(column.isin([row[0] for row in wanted]))
    return replace(source, frame=frame, window=window)


def _run_query(spark: SparkSession, query: str) -> DataFrame:
    """As a subquery, so that a statement such as `drop table` is refused and not run."""
    try:
        return spark.sql(f"select * from (\n{query}\n)")
    except AnalysisException as error:
        raise InputError(f"The query cannot be run: {first_line(error)} It must be one Spark SQL SELECT.") from None


def _partition_values(table: DataFrame, name: str, column: str) -> DataFrame | None:
    """Of an Iceberg table that is partitioned by a day's text or number. It prunes only by plain comparisons."""
    if time_type(table, column) or provider_of(table.sparkSession, name) != "iceberg":
        return None
    try:
        partitions = table.sparkSession.table(f"{name if '.' in name else f'default.{name}'}.partitions").select(
            "partition.*"
        )
        values = partitions.select(find(partitions, column))
    except (AnalysisException, InputError):
        return None
    return values if values.where(find(values, column).isNull()).isEmpty() else None  # older files may be unpartitioned


def describe_table(spark: SparkSession, name: str) -> dict[str, str]:
    return {row[0]: row[1] for row in spark.sql(f"describe formatted {name}").collect()}


def provider_of(spark: SparkSession, name: str) -> str:
    return describe_table(spark, name).get("Provider", "").lower()


def visible(location: Location) -> list[str]:
    """What Spark would read in a folder."""
    return [name for name in location.names() if not name.startswith(("_", "."))]


def format_named(name: str) -> str | None:
    return next((_FORMATS[suffix] for suffix in reversed(name.lower().split(".")[1:]) if suffix in _FORMATS), None)


def refuse_managed_table(location: Location) -> None:
    """Its files hold deleted rows too, and writing among them would spoil it."""
    folder = location
    while True:
        for log, kind in _MANAGED.items():
            names = (folder / log).names() if folder.is_folder() else []
            if any(log != "metadata" or name.endswith(".metadata.json") for name in names):
                raise InputError(f"{folder} is {kind} table. Add it to the catalog, and name it as table:db.name.")
        if not folder.name or (folder.is_folder() and "=" not in folder.name and folder.name != "data"):
            return
        folder = folder.parent


def _read_path(
    spark: SparkSession, address: str, reading: Reading, window: DayRange | None, cleanup: ExitStack | None
) -> Source:
    location, paths = locate(spark, address), [address]
    options = {
        key.lower(): str(value).lower() if isinstance(value, bool) else str(value)
        for key, value in reading.options.items()
    }
    refuse_managed_table(location)
    if not location.exists() and not re.search(r"[*?\[{]", address):
        raise InputError(
            f"{address} does not exist. Check the path; a table is written table:db.name, and a query sql:select ..."
        )
    days = {name: day for name in visible(location) if window and (day := day_of_folder(name, window.column))}
    if window and days:  # other days' folders are not even listed, and the schema is the window's own
        window = replace(window, last=window.last or date.fromisoformat(max(days.values())))
        require_days(window, set(days.values()), address)
        folders = [location / name for name, day in days.items() if day in window.days()]
        no_day = [location / name for name in visible(location) if name.endswith(_NULL_PARTITION)]  # to be counted
        location, paths = folders[-1], [str(folder) for folder in folders + no_day]
        options["basepath"] = str(location.parent)
    kind = _format_of(location, reading)
    if kind in TEXT_FORMATS:
        text, is_headless = (
            read_text(spark, paths, kind, reading, options, cleanup),
            kind != "json" and reading.is_headless,
        )
        return Source(text.frame, True, window, is_headless, text.lines, LeftOut(malformed=text.malformed))
    try:
        if kind == "libsvm":  # each file would otherwise get the size of its own highest index
            return Source(spark.read.load(paths, kind, **{"numfeatures": str(2**31 - 1)} | options), False, window)
        return Source(read_typed(spark, paths, kind, options), False, window)
    except Py4JJavaError as error:
        raise InputError(f"{address} cannot be read as {kind}: {first_line(error)} Set data.format.") from None


def _format_of(location: Location, reading: Reading) -> str:
    """A telling file name wins over `data.format`, which a model remembers from other files."""
    while names := visible(location):
        location = location / names[0]
    named = format_named(location.name)
    if reading.format and (named is None or {named, reading.format} <= _DELIMITED):
        return reading.format
    is_text = reading.columns or reading.is_headless or location.name.lower().endswith(".txt")
    return named or ("csv" if is_text else "parquet")
