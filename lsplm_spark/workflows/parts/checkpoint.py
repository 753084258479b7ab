"""Saving the solver's state now and then, so that the same command goes on after a killed driver."""

import hashlib
import io
import logging
import pickle
import re
import time
import zlib
from datetime import timedelta
from typing import Any

import numpy as np

from lsplm_spark import __version__
from lsplm_spark.core.layout import Layout
from lsplm_spark.core.optimiser.lbfgs import History
from lsplm_spark.core.optimiser.progress import Iterate, Iteration, Progress, RoundsState, Solution, StopReason
from lsplm_spark.core.optimiser.strengths import Strengths
from lsplm_spark.core.settings import Settings
from lsplm_spark.ownership import STAMPED, delete_own_entries, new_name, stamp
from lsplm_spark.pipeline.prepare.training_set import TrainingSet
from lsplm_spark.store.versions import Store

log = logging.getLogger(__name__)

_NAME = re.compile(rf"{STAMPED.pattern}-.+-[\da-f]{{24}}\.checkpoint")
_ABANDONED_AFTER = timedelta(days=7)
_RECORDS = History, Iterate, Iteration, Layout, Progress, RoundsState, Solution, StopReason, Strengths
_ALLOWED = {(kind.__module__, kind.__name__) for kind in (*_RECORDS, np.ndarray, np.dtype)}
_ALLOWED |= {(f"numpy.{core}.multiarray", name) for core in ("core", "_core") for name in ("_reconstruct", "scalar")}


class Checkpoints:
    """A file's name ends in the run's origin and a fingerprint of its data and settings, so no other takes it up."""

    def __init__(self, store: Store, data: TrainingSet, settings: Settings, every: float) -> None:
        run = __version__, data.extent.checksum % 2**64, data.rows, data.encoder.columns, settings
        digest = hashlib.sha256(repr(run).encode() + data.selection.vocabulary.ids.tobytes())
        self._suffix = f"-{digest.hexdigest()[:24]}.checkpoint"
        self._store = store
        self._folder = store.root / "checkpoints"
        self._every = every
        self._saved_at = time.monotonic()

    def resume(self, origin: str) -> Progress | None:
        """`origin` names what the run started from."""
        for name in reversed(self._own(origin)):
            try:
                progress = _unpack((self._folder / name).read())
            except (ValueError, EOFError, FileNotFoundError):
                log.warning("The checkpoint %s is damaged and is not used.", self._folder / name)
                continue
            log.info("Resuming from the checkpoint of iteration %d (%s).", progress.latest.number, progress.stage)
            return progress
        return None

    def save_if_due(self, progress: Progress, origin: str) -> bool:
        if due := time.monotonic() - self._saved_at >= self._every:
            earlier = self._own(origin)
            self._store.put(self._folder / f"{new_name()}-{origin}{self._suffix}", _pack(progress))
            for name in earlier:
                (self._folder / name).delete()
            self._saved_at = time.monotonic()
        return due

    def clear(self) -> None:
        """Remove this run's, and those that no run came back for."""
        abandoned = stamp(_ABANDONED_AFTER)
        delete_own_entries(
            self._folder, lambda name: _NAME.fullmatch(name) and (name.endswith(self._suffix) or name < abandoned)
        )

    def _own(self, origin: str) -> list[str]:
        return [name for name in filter(_NAME.fullmatch, self._folder.names()) if name.endswith(origin + self._suffix)]


def _pack(progress: Progress) -> bytes:
    content = pickle.dumps(progress, protocol=4)
    return content + zlib.crc32(content).to_bytes(4)


class _Unpickler(pickle.Unpickler):
    """It builds only arrays and the records of training, so a file in the store cannot run code."""

    def find_class(self, module: str, name: str) -> Any:
        if (module, name) not in _ALLOWED:
            raise ValueError(f"{module}.{name}")
        return super().find_class(module, name)


def _unpack(content: bytes) -> Progress:
    if content[-4:] != zlib.crc32(memoryview(content)[:-4]).to_bytes(4):
        raise ValueError("The checksum differs")
    return _Unpickler(io.BytesIO(content)).load()
