"""Numba's decorator as this package uses it, with a cache that cannot go stale."""

import hashlib
import re
from collections.abc import Callable
from contextlib import suppress
from importlib import resources
from typing import Any

import numba
from numba.core import caching
from numba.misc.appdirs import user_cache_dir


def _digest_of_compiled_sources() -> str:
    folders = (resources.files("lsplm_spark") / name for name in ("core", "features"))
    sources = sorted(file.read_bytes() for folder in folders for file in folder.iterdir() if file.name.endswith(".py"))
    return hashlib.sha256(b"".join(text for text in sources if re.search(b"@compiled|LANES", text))).hexdigest()[:16]


_FOLDER = f"{numba.config.CACHE_DIR or user_cache_dir('numba')}/lsplm-{_digest_of_compiled_sources()}"


class _Locator(caching._CacheLocator):
    """Numba's own cache misses an edit to a function that is called from another file, and it goes by the file's
    path, which for a shipped zip is new in every run. This one goes by the content of all compiled files."""

    def __init__(self, function: Any, file: str) -> None:
        self._py_file = file

    @classmethod
    def from_function(cls, function: Any, file: str) -> "_Locator":
        locator = cls(function, file)
        locator.ensure_cache_path()
        return locator

    def get_cache_path(self) -> str:
        return _FOLDER

    def get_source_stamp(self) -> str:
        return ""

    get_disambiguator = get_source_stamp


class _Cache(caching.FunctionCache):
    class _impl_class(caching.CompileResultCacheImpl):
        _locator_classes = (_Locator,)


def compiled(function: Callable[..., Any]) -> Callable[..., Any]:
    """Compile on first call. Sums may be reordered; NaN and infinity keep their meaning."""
    dispatcher = numba.njit(nogil=True, error_model="numpy", fastmath={"contract", "reassoc", "nsz"})(function)
    with suppress(OSError):  # with no writable folder, each process compiles for itself
        dispatcher._cache = _Cache(function)
    return dispatcher
