"""Objects in mapped scratch files, so that the operating system decides how much of them stays in memory."""

import mmap
import os
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from typing import Any

from lsplm_spark.engines.local.threads import in_parallel
from lsplm_spark.errors import full_disk_named

_ALIGNMENT = 64  # bytes, as Arrow and vector registers like it


@dataclass(frozen=True)
class Stored:
    file: memoryview
    spans: list[slice]  # of its pickle, and then of each of its arrays

    def load(self) -> Any:
        """Its arrays are views of the file, and are not copied."""
        pickled, *arrays = (self.file[span] for span in self.spans)
        return pickle.loads(pickled, buffers=arrays)


def store(tasks: Sequence[Callable[[], Iterable[tuple[Any, Any]]]]) -> list[list[tuple[Any, Stored]]]:
    """Run the tasks, and write the second of each pair that they give.

    All go into one file. It has no name, so it is gone with its last reader, even after a kill.
    """
    with full_disk_named(), tempfile.TemporaryFile(prefix="lsplm-") as file:
        writer = _Writer(file.fileno())
        written = in_parallel(lambda task: [(key, writer.append(content)) for key, content in task()], tasks)
        # Numba would compile its functions once more for arrays that are not writable.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE) if writer.size else b"")
    return [[(key, Stored(mapped, spans)) for key, spans in pairs] for pairs in written]


class _Writer:
    """Threads only take turns to reserve their room, and then write at the same time."""

    def __init__(self, descriptor: int) -> None:
        self._descriptor = descriptor
        self._lock = threading.Lock()
        self.size = 0

    def append(self, content: Any) -> list[slice]:
        arrays: list[pickle.PickleBuffer] = []
        pickled = pickle.dumps(content, protocol=5, buffer_callback=arrays.append)
        parts = [memoryview(pickled), *(array.raw() for array in arrays)]
        spans = []
        with self._lock:
            for part in parts:
                start = self.size + -self.size % _ALIGNMENT if len(part) else self.size
                self.size = start + len(part)
                spans.append(slice(start, self.size))
        for part, span in zip(parts, spans, strict=True):
            done = 0
            while done < len(part):
                done += os.pwrite(self._descriptor, part[done:], span.start + done)
        return spans
