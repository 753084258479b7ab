"""Numba's decorator as this package uses it."""

from collections.abc import Callable
from typing import Any

import numba


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call. Sums may be reordered; NaN and infinity keep their meaning."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(function)
    if ".zip" not in function.__code__.co_filename:
        try:
            dispatcher.enable_caching()
        except RuntimeError:  # no writable folder: each process compiles for itself
            return dispatcher
    return dispatcher
