"""The encoding of text files, and their first lines."""

import codecs
from collections.abc import Callable

from lsplm_spark.engines.files.faults import not_text
from lsplm_spark.errors import InputError

FirstBytes = Callable[[str, int], bytes]  # of a file's unpacked content
_HEAD = 2**17 - 1  # bytes; Python's CSV reader takes no longer field


def encoding_of(options: dict[str, str]) -> str:
    """As Python names it."""
    try:
        return codecs.lookup(options.get("encoding", options.get("charset", "utf-8"))).name
    except LookupError as error:
        raise InputError(f"data.options: {error}. Name one such as UTF-8, UTF-16 or cp1252.") from None


def is_wide(options: dict[str, str]) -> bool:
    """Whether a line's end is more than one byte."""
    return encoding_of(options).startswith(("utf-16", "utf-32"))


def first_lines(first_bytes: FirstBytes, file: str, options: dict[str, str]) -> str:
    head = first_bytes(file, _HEAD)
    encoding = encoding_of(options)
    try:
        text = codecs.getincrementaldecoder(encoding)().decode(head).lstrip("\ufeff")
    except UnicodeError:
        raise not_text(file, encoding) from None
    if "\0" in text[:100]:
        raise not_text(file, encoding)
    return (text.rpartition("\n")[0] or text) if len(head) == _HEAD else text  # without the row that was cut
