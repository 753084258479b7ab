"""Saving the solver's state now and then, so that the same command goes on after a killed driver."""

import hashlib
import io
import json
import logging
import time
import zipfile
from dataclasses import asdict, astuple
from datetime import timedelta

import numpy as np

from lsplm_spark import __version__
from lsplm_spark.core.lbfgs import History
from lsplm_spark.core.progress import Iterate, Iteration, Progress
from lsplm_spark.core.settings import Settings
from lsplm_spark.model.store import Store, new_name, stamp
from lsplm_spark.spark.prepare.training_set import TrainingSet

log = logging.getLogger(__name__)

_ABANDONED_AFTER = timedelta(days=7)


class Checkpoints:
    """A file's name ends in the run's origin and a fingerprint of its data and settings, so no other takes it up."""

    def __init__(self, store: Store, data: TrainingSet, settings: Settings, every: float) -> None:
        run = __version__, astuple(data.extent), data.encoder.columns, settings
        digest = hashlib.sha256(repr(run).encode() + data.vocabulary.census.ids.tobytes())
        self._suffix = f"-{digest.hexdigest()[:24]}.npz"
        self._store, self._folder = store, store.root / "checkpoints"
        self._every, self._saved_at = every, time.monotonic()

    def resume(self, origin: str) -> Progress | None:
        """`origin` names what the run started from."""
        for name in reversed(self._own(origin)):
            try:
                progress = _unpack((self._folder / name).read())
            except (zipfile.BadZipFile, ValueError, EOFError, FileNotFoundError):
                log.warning("The checkpoint %s is damaged and is not used.", self._folder / name)
                continue
            log.info("Resuming from the checkpoint of iteration %d.", progress.latest.number)
            return progress
        return None

    def save_if_due(self, progress: Progress, origin: str) -> None:
        if time.monotonic() - self._saved_at >= self._every:
            earlier = self._own(origin)
            self._store.put(self._folder / f"{new_name()}-{origin}{self._suffix}", _pack(progress))
            for name in earlier:
                (self._folder / name).delete()
            self._saved_at = time.monotonic()

    def clear(self) -> None:
        """Remove this run's, and those that no run came back for."""
        for name in self._folder.names():
            if name.endswith(self._suffix) or name < stamp(_ABANDONED_AFTER):
                (self._folder / name).delete()

    def _own(self, origin: str) -> list[str]:
        return [name for name in self._folder.names() if name.endswith(origin + self._suffix)]


def _pack(progress: Progress) -> memoryview:
    iterates = progress.latest, progress.best
    facts = [
        [(iterate.number, iterate.validation_loss) for iterate in iterates],
        list(map(asdict, progress.iterations)),
    ]
    arrays = [array for iterate in iterates for array in (iterate.rows, iterate.weights)]
    content = io.BytesIO()
    np.savez(content, np.array(json.dumps(facts)), *arrays, *(part for pair in progress.history.pairs for part in pair))
    return content.getbuffer()


def _unpack(content: bytes) -> Progress:
    facts, *arrays = np.load(io.BytesIO(content)).values()
    iterates, iterations = json.loads(str(facts))
    pairs = list(zip(arrays[::2], arrays[1::2], strict=True))
    latest, best = (Iterate(number, *pair, loss) for (number, loss), pair in zip(iterates, pairs[:2], strict=True))
    return Progress(latest, best, History(pairs[2:]), [Iteration(**record) for record in iterations])
