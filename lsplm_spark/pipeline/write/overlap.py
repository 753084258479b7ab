"""Scores must not replace their own input, under whichever name."""

from lsplm_spark.engines.addresses import query_of, table_name
from lsplm_spark.engines.interface import Engine, Table
from lsplm_spark.errors import InputError

_REMEDY = "Write the scores somewhere else."


def refuse_overlap(engine: Engine, target: str, source: str) -> None:
    """By the names alone, which is quick."""
    if overlap(engine, target, source):
        raise InputError(f"The output {target} overlaps the input {source}. {_REMEDY}")


def refuse_reading(rows: Table, target: str) -> None:
    """By what is read. A query, a view or a pattern of files does not show that in its name."""
    name = table_name(target)
    if (name and rows.engine.catalog.is_read_by(name, rows)) or _reads_files(rows, target):
        raise InputError(f"The input reads {target}, which is the output. {_REMEDY}")


def overlap(engine: Engine, first: str, second: str) -> bool:
    """Whether two sources are the same, or one lies in the other. Queries are compared as text."""
    pairs = ((one, other) for one in _places(engine, first) for other in _places(engine, second))
    return any(_is_within(one, other) or _is_within(other, one) for one, other in pairs)


def _places(engine: Engine, address: str) -> list[str]:
    """A table goes by its name, and by its folder."""
    if (query := query_of(address)) is not None:
        return [query]
    if not (name := table_name(address)):
        return [str(engine.locate(address).real)]
    folder = engine.catalog.folder_of(name)
    short_name = name.lower().removeprefix("spark_catalog.").removeprefix("default.")
    return [short_name, str(engine.locate(folder).real)] if folder else [short_name]


def _is_within(inner: str, outer: str) -> bool:
    return f"{inner}/".startswith(f"{outer}/")


def _reads_files(rows: Table, target: str) -> bool:
    files = [address.rpartition("/") for address in rows.files()]
    real = {folder: str(rows.engine.locate(f"{folder}/").real) for folder in {folder for folder, _, _ in files}}
    places = _places(rows.engine, target)
    return any(_is_within(f"{real[folder]}/{name}", place) for folder, _, name in files for place in places)
