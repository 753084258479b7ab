"""The three kinds of address: a path, `table:db.name`, and `sql:` with a query."""

import re

from lsplm_spark.errors import InputError

_TABLE, _QUERY = "table:", "sql:"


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


def is_in_catalog(address: str) -> bool:
    return address.startswith((_TABLE, _QUERY))


def is_pattern(path: str) -> bool:
    return bool(re.search(r"[*?\[{]", path))
