"""Running tasks on all cores."""

from collections.abc import Callable, Iterable, Iterator
from concurrent.futures import ThreadPoolExecutor
from functools import cache
from typing import Any, TypeVar

import joblib

Result = TypeVar("Result")


@cache
def cores() -> int:
    """Those that this process may use, also under a container's limit."""
    return joblib.cpu_count()


def in_parallel(function: Callable[[Any], Result], inputs: Iterable[Any]) -> list[Result]:
    return list(in_order(function, inputs))


def in_order(function: Callable[[Any], Result], inputs: Iterable[Any]) -> Iterator[Result]:
    """Each result when it is ready. Arrow and the compiled functions let go of Python's lock, so all cores work."""
    with ThreadPoolExecutor(cores()) as pool:
        yield from pool.map(function, inputs)
