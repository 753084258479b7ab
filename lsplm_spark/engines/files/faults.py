"""What can be wrong with a file, in the same words on both engines."""

import logging
import re
from collections.abc import Mapping
from urllib.parse import unquote

from lsplm_spark.errors import InputError

log = logging.getLogger(__name__)

_QUOTES_OFF = 'quotes mean nothing in this file, set data.options.quote = ""'
_SHOWN = 200  # characters of a line


def path_of(uri: str) -> str:
    """Spark lists files by escaped addresses."""
    return re.sub("^file:(//)?", "", unquote(uri)) if ":/" in uri else uri


def no_rows(source: str) -> InputError:
    return InputError(f"{source} has no rows. Load the data first.")


def not_readable(source: str, format: str, cause: str) -> InputError:
    remedy = "Mend or remove that file, or set data.format."
    return InputError(f"{source} cannot be read as {format}: {cause.rstrip('.')}. {remedy}")


def not_text(file: str, encoding: str) -> InputError:
    return InputError(
        f"{path_of(file)} is not {encoding.upper()} text. Save it as UTF-8, or set data.options.encoding, as to UTF-16 "
        "or cp1252. If it is packed, its name must end in .gz or .bz2."
    )


def unclosed_quote(file: str, line: str) -> InputError:
    cause = f"has a quote that is never closed, as in {line[:_SHOWN]!r}"
    return InputError(f"{path_of(file)} {cause}. Mend it, or if {_QUOTES_OFF}.")


def swallowed_rows(file: str, field: str) -> InputError:
    return InputError(
        f"{path_of(file)} has a quoted field that seems to hold whole rows: {field[:_SHOWN]!r}. If {_QUOTES_OFF}. "
        "If it is one field, set data.options.multiLine = true."
    )


def refuse_or_skip_malformed(count: int, file: str, line: str, columns: int | None, skip: bool) -> None:
    """`line` is an example. JSON has no number of `columns`."""
    hint = "Give each line one JSON object; for an array of them set data.options.multiLine = true;"
    if columns:
        hint = f"Its fields do not match the {columns} columns. Check data.options.sep and data.columns,"
    if not skip:
        raise InputError(
            f"{path_of(file)} has a malformed line ({count:,} in all): {line[:_SHOWN]!r}. {hint} or set "
            "data.skip_malformed = true."
        )
    log.warning("Skipped %s malformed lines, such as %r in %s.", f"{count:,}", line[:_SHOWN], path_of(file))


def clashing_types(column: str, types: Mapping[str, object]) -> InputError:
    """`types` gives the column's Arrow type in each file or folder."""
    examples = {str(kind): place.removeprefix("file:") for place, kind in types.items()}
    found = " and ".join(f"{kind} in {place}" for kind, place in examples.items())
    return InputError(f'Column "{column}" holds {found}. Write it with one type throughout.')
