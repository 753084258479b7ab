"""Running tasks on all cores."""

import os
from collections.abc import Callable, Iterable
from concurrent.futures import ThreadPoolExecutor
from typing import Any, TypeVar

Result = TypeVar("Result")


def cores() -> int:
    return len(os.sched_getaffinity(0)) if hasattr(os, "sched_getaffinity") else os.cpu_count() or 1


def in_parallel(function: Callable[[Any], Result], inputs: Iterable[Any]) -> list[Result]:
    """Arrow and the compiled functions let go of Python's lock, so threads use all cores."""
    with ThreadPoolExecutor(cores()) as pool:
        return list(pool.map(function, inputs))
