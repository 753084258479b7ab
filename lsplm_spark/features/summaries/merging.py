"""Adding up summaries of batches."""

from collections.abc import Iterable
from dataclasses import fields, replace
from typing import Any, TypeVar

Summary = TypeVar("Summary")


def merged(first: Any, second: Any) -> Any:
    """The sum of two summaries. Dicts add by key, and None stands for no rows."""
    if first is None or second is None:
        return second if first is None else first
    if isinstance(first, dict):
        return {key: merged(first.get(key), second.get(key)) for key in first | second}
    return first + second


def field_by_field(first: Any, second: Any) -> Any:
    """`__add__` for a dataclass whose fields can each be merged."""
    names = [field.name for field in fields(first)]
    return replace(first, **{name: merged(getattr(first, name), getattr(second, name)) for name in names})


def total(summaries: Iterable[Summary]) -> Summary | None:
    """Merges those of like size first, since adding a small histogram to a large one costs as much as the large."""
    levels: list[tuple[int, Any]] = []
    for summary in summaries:
        level = 0
        while levels and levels[-1][0] == level:
            summary = merged(levels.pop()[1], summary)
            level = level + 1
        levels.append((level, summary))
    result = None
    for _, summary in reversed(levels):
        result = merged(summary, result)
    return result
