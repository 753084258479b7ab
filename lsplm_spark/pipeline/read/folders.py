"""The entries of a folder that are not read: hidden files, copies, and the logs of table formats and streaming jobs."""

import json
import re
from collections.abc import Collection, Iterator
from urllib.parse import unquote

from lsplm_spark.engines.files.formats import packing_of
from lsplm_spark.errors import InputError
from lsplm_spark.location import Entry, Location
from lsplm_spark.pipeline.read.day_spellings import USUAL_DAY

_MANAGED = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}  # by the folder of its log
_BACKUP = re.compile(r"(?i)([._](bak|backup|old|orig|tmp)|\.(file)?part|~)$")
_DUPLICATE = re.compile(r"(?i)( -)? (copy|\(\d+\))(?=\.)")  # as file managers and browsers name one
_HOUR_OR_TIME = r"([-_ T]?\d\d(:?\d\d){0,2}(\.\d+)?( ?(Z|UTC|[-+][\d:]+))?)?"


def is_hidden(name: str, siblings: Collection[str] = ()) -> bool:
    """As in Spark, `_date=…` is a partition. But `_dt=…` beside `dt=…` is one that has been set aside."""
    if name.startswith("_") and "=" in name:
        return any(other.startswith(name.lstrip("_").partition("=")[0] + "=") for other in siblings) or name.endswith(
            ".json"
        )
    return name.startswith(("_", ".", "~$")) or name.endswith(("._COPYING_", "_$folder$"))


def copies_among(entries: list[Entry]) -> set[str]:
    """The names of backups and half-written files, and of second copies of a file or a day."""
    sizes = {entry.name: entry.size for entry in entries}
    values = {name: unquote(name.partition("=")[2]) for name in sizes}
    days = {name for name, value in values.items() if re.fullmatch(USUAL_DAY + _HOUR_OR_TIME, value)}

    def is_copy(entry: Entry) -> bool:
        name = entry.name.removesuffix(packing_of(entry.name))
        if entry.is_folder:
            is_almost_a_day = bool(days and name not in days and re.search(USUAL_DAY, values[entry.name]))
            return is_almost_a_day or (bool(_BACKUP.search(name)) and _BACKUP.sub("", name) in sizes)
        is_duplicate = bool(_DUPLICATE.search(name)) and sizes.get(_DUPLICATE.sub("", name)) == entry.size
        return is_duplicate or bool(_BACKUP.search(name)) or (name != entry.name and name in sizes)

    return {entry.name for entry in entries if is_copy(entry)}


def visible(location: Location) -> list[str]:
    return [name for name in location.names() if not is_hidden(name)]


def refuse_managed_table(location: Location, names: Collection[str] | None = None) -> None:
    """Its files hold deleted rows too, and writing among them would spoil it.

    Given the `names` in a folder, only that folder is looked at.
    """
    for folder in _up_to_the_table(location) if names is None else [location]:
        for log, kind in _MANAGED.items():
            in_log = (folder / log).names() if names is None or log in names else []
            if any(log != "metadata" or name.endswith(".metadata.json") for name in in_log):
                raise InputError(f"{folder} is {kind} table. Add it to the catalog, and name it as table:db.name.")


def committed_files(location: Location) -> set[str] | None:
    """The names of the files that Structured Streaming has committed. None if it did not write this folder."""
    for log in (folder / "_spark_metadata" for folder in _up_to_the_table(location)):
        if log.is_folder():
            batches = {name: int(name.removesuffix(".compact")) for name in visible(log) if name[0].isdigit()}
            compacted = max((batch for name, batch in batches.items() if name.endswith(".compact")), default=0)
            latest = (log / name for name, batch in batches.items() if batch >= compacted)
            lines = (line for file in latest for line in file.read().splitlines()[1:])
            return {unquote(json.loads(line)["path"].rpartition("/")[2]) for line in lines}
    return None


def _up_to_the_table(location: Location) -> Iterator[Location]:
    """The folders from a file or a partition up to the folder of its table. Iceberg keeps its files in `data`."""
    while True:
        if is_folder := location.is_folder():
            yield location
        if not location.name or (is_folder and "=" not in location.name and location.name != "data"):
            return
        location = location.parent
