"""Which files in a folder hold data, and in which format."""

from urllib.parse import unquote

from lsplm_spark.config.data import Reading
from lsplm_spark.errors import InputError
from lsplm_spark.location import Location

DELIMITED = {"csv", "tsv"}
TEXT_FORMATS = {*DELIMITED, "json"}
NULL_PARTITION = "__HIVE_DEFAULT_PARTITION__"
_FORMATS = {"parquet": "parquet", "orc": "orc", "csv": "csv", "tsv": "tsv", "libsvm": "libsvm", "svm": "libsvm"}
_FORMATS |= dict.fromkeys(["json", "jsonl", "ndjson"], "json")
_MANAGED = {"_delta_log": "a Delta Lake", ".hoodie": "a Hudi", "metadata": "an Iceberg"}  # by the folder of its log


def visible(location: Location) -> list[str]:
    """The names in a folder that readers do not skip."""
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


def format_of(location: Location, reading: Reading) -> str:
    """A telling file name wins over `data.format`, which a model remembers from other files."""
    while names := visible(location):
        location = location / names[0]
    named = format_named(location.name)
    if reading.format and (named is None or {named, reading.format} <= DELIMITED):
        return reading.format
    is_text = reading.columns or reading.is_headless or location.name.lower().endswith(".txt")
    return named or ("csv" if is_text else "parquet")


def partition_values_in(path: str) -> dict[str, str | None]:
    """What folders such as `dt=20261201/site=a` say of their rows."""
    pairs = (map(unquote, folder.split("=", 1)) for folder in path.split("/") if "=" in folder)
    return {column: None if value in (NULL_PARTITION, "") else value for column, value in pairs}
