"""Cutting what a reused Python worker does between two tasks, which on small data outlasts the pass itself."""

import gc
import sys
from functools import cache
from zipimport import zipimporter


def trim_task_overhead() -> None:
    # PySpark invalidates import caches before each task, and each cached importer then reads its whole zip again.
    for path, importer in list(sys.path_importer_cache.items()):
        if isinstance(importer, zipimporter):
            del sys.path_importer_cache[path]
    _freeze_once()


@cache
def _freeze_once() -> None:
    """PySpark collects garbage after each task, which would walk all of Numba's and pandas's objects."""
    gc.collect()
    gc.freeze()
