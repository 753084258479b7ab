"""Which of two labels means a click."""

from typing import Any

from numpy.typing import NDArray

from lsplm_spark.config.labels import click_word
from lsplm_spark.errors import InputError


def click_among(classes: NDArray, positive: Any) -> int | None:
    """Its place, or None where the labels do not tell."""
    labels = classes.tolist()
    words = list(map(_word, labels))
    if positive is not None:
        if positive not in labels and words.count(_word(positive)) != 1:
            raise InputError(
                f"positive is {positive!r}, and y holds {labels[0]!r} and {labels[1]!r}. Name one of them."
            )
        return labels.index(positive) if positive in labels else words.index(_word(positive))
    word = click_word(words)
    return None if word is None else words.index(word)


def _word(label: Any) -> str:
    return str(label).strip().lower().removesuffix(".0").removeprefix("+")
