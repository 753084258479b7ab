"""Which values of a label mean a click."""

import re
from collections.abc import Iterable, Sequence
from dataclasses import dataclass

from lsplm_spark.features.values.ids import NO, YES

_CLICK_WORDS = "click", "clicked"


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


def click_word(words: Sequence[str]) -> str | None:
    """Which of two labels in lower case means a click, or None where the words do not tell."""
    for word, other in (words[::-1], words):
        is_yes = word in YES and other in (*NO, "-1")
        is_negated = re.fullmatch(rf"(no|not|non|un)[\W_]?{re.escape(word)}", other)
        if is_yes or is_negated or (word in _CLICK_WORDS and other not in _CLICK_WORDS):
            return word
    return None
