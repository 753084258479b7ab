"""How a CSV file uses quotes. A sample cannot tell, since the first quote may come on any line.

Arrow's parser takes a misplaced quote without a word, so the quotes are checked before it sees them.
"""

import re
from collections.abc import Iterator
from dataclasses import dataclass

from lsplm_spark.config.data import Reading

SEPARATOR = "\x1f"  # stands in for the file's own, since parsers take none of several characters
_START, _END = f"(?<![^{SEPARATOR}\r\n])", f"(?= *(?:[{SEPARATOR}\r\n]|\\Z))"  # of a field


@dataclass(frozen=True)
class CheckedText:
    """CSV text with `SEPARATOR` between its fields, and with no space before an opening quote."""

    text: str
    quote: str | None = None  # None where quotes are ordinary text
    escape: str | None = None  # None where a quote inside quotes is doubled
    broken_lines: tuple[str, ...] = ()  # taken out of the text, since a quoted field in them does not end properly

    @classmethod
    def of(cls, original: str, separator: str, reading: Reading) -> "CheckedText":
        """In the style that fits the most lines: Spark's backslash before a quote, or the usual doubled quote.

        If neither fits, and no field is wholly in quotes, the file's writer did not quote at all.
        """
        text, quote, options = original.replace(separator, SEPARATOR), reading.quote, reading.reader_options
        if not quote or quote not in text:
            return cls(text)
        escapes = [options["escape"]] if options.get("escape") else ["\\", quote] if "\\" in text else [quote]
        broken = {escape: list(_broken_lines(text, quote, escape)) for escape in escapes}
        escape = min(escapes, key=lambda each: len(broken[each]))
        wholly_quoted = f"{_START} *{re.escape(quote)}.*?{re.escape(quote)}{_END}"
        if broken[escape] and "quote" not in options and not re.search(wholly_quoted, text):
            return cls(text)
        lines = tuple(text[start:stop].replace(SEPARATOR, separator).rstrip() for start, stop in broken[escape])
        cuts = [0, *(place for line in broken[escape] for place in line), len(text)]
        text = "".join(text[start:stop] for start, stop in zip(cuts[::2], cuts[1::2], strict=True))
        if f" {quote}" in text:
            text = re.sub(f"{_START} *({_quoted(quote, escape)})", r"\1", text)
        if escape != quote:  # outside quotes a backslash is ordinary text, so it is escaped for the parser
            field_or_escape = f"{_START}({_quoted(quote, escape)})|{re.escape(escape)}"
            text = re.sub(field_or_escape, lambda found: found[1] or escape + escape, text)
        return cls(text, quote, None if escape == quote else escape, lines)


def _quoted(quote: str, escape: str) -> str:
    quote, escape = re.escape(quote), re.escape(escape)
    return f"{quote}(?:[^{quote}{escape}]++|{escape}{quote}|{escape}{escape})*+{quote}{_END}"


def _broken_lines(text: str, quote: str, escape: str) -> Iterator[tuple[int, int]]:
    """Where each starts and stops. A quote inside an unquoted field, as in `5" screen`, opens nothing."""
    field = f" *+(?:{_quoted(quote, escape)} *+|(?!{re.escape(quote)})[^{SEPARATOR}\r\n]*+)"
    sound = re.compile(f"(?:[^{re.escape(quote)}\n]*+\n|{field}(?:{SEPARATOR}{field})*+(?:[\r\n]|\\Z))*+")
    place = 0
    while (start := sound.match(text, place).end()) < len(text):  # type: ignore[union-attr]
        place = text.find("\n", start) + 1 or len(text)
        yield start, place
