"""How a CSV file uses quotes. A sample cannot tell, since the first quote may come on any line."""

import re
from collections.abc import Iterator
from dataclasses import dataclass
from mmap import mmap

from lsplm_spark.config.data import Reading

Text = bytes | mmap  # in UTF-8


@dataclass(frozen=True)
class Quoting:
    quote: str  # empty where quotes are ordinary text
    escape: str  # what comes before a quote inside a quoted field
    broken_lines: list[slice]  # which open a quoted field that does not end properly

    @classmethod
    def of(cls, text: Text, separator: str, reading: Reading) -> "Quoting":
        """The style that fits the most lines: Spark's backslash, or the usual doubled quote.

        If neither fits and no field is wholly in quotes, the file's writer did not quote at all.
        """
        quote, options = reading.quote, reading.reader_options
        if not quote or text.find(quote.encode()) < 0:
            return cls("", "", [])
        escapes = [options["escape"]] if options.get("escape") else ["\\", quote] if text.find(b"\\") >= 0 else [quote]
        styles = [cls(quote, escape, list(_broken_lines(text, separator, quote, escape))) for escape in escapes]
        best = min(styles, key=lambda style: len(style.broken_lines))
        start, end = _field_bounds(separator)
        quoted_field = rf"{start}{re.escape(quote)}[^\n]*?{re.escape(quote)}{end}"
        if best.broken_lines and "quote" not in options and not re.search(quoted_field.encode(), text):
            return cls("", "", [])
        return best


def _broken_lines(text: Text, separator: str, quote: str, escape: str) -> Iterator[slice]:
    """A quote inside an unquoted field, as in `5" screen`, opens nothing."""
    start, end = _field_bounds(separator)
    quote, escape = re.escape(quote), re.escape(escape)
    quoted = rf"{start}{quote}(?:[^{quote}{escape}]++|{escape}{quote}|{escape}{escape})*+{quote}{end}"
    sound = re.compile(rf"(?:[^{quote}]++|{quoted}|(?!{start}){quote})*+".encode())
    place = 0
    while (stop := sound.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        place = text.find(b"\n", stop) + 1 or len(text)
        yield slice(text.rfind(b"\n", 0, stop) + 1, place)


def _field_bounds(separator: str) -> tuple[str, str]:
    """The patterns that hold where a field starts, perhaps after one space, and where it ends."""
    separator = re.escape(separator)
    return rf"(?:(?<![^\r\n])|(?<=\n )|(?<=^ )|(?<={separator})|(?<={separator} ))", rf"(?= *(?:{separator}|[\r\n]|\Z))"
