"""Which values of a label mean a click."""

from collections.abc import Iterable
from dataclasses import dataclass


@dataclass(frozen=True)
class Classes:
    """The label values that mean a click, and those that mean none. With no `positive`, 1 and true are clicks."""

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()


def canonical(values: Iterable[str]) -> set[str]:
    """Without the differences of letter case and number format."""

    def plain(text: str) -> str:
        try:
            return f"{float(text):.17g}"
        except ValueError:
            return {"true": "1", "false": "0"}.get(text, text)

    return {plain(value.strip().lower()) for value in values}
