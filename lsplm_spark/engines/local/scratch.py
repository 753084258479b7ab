"""Objects in mapped scratch files, so that the operating system decides how much of them stays in memory."""

import mmap
import pickle
import tempfile
import threading
from collections.abc import Callable, Iterable, Sequence
from dataclasses import dataclass
from functools import partial
from typing import IO, Any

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
        append = partial(_append, file, threading.Lock())
        written = in_parallel(lambda task: [(key, append(content)) for key, content in task()], tasks)
        file.flush()
        # Numba would compile its functions once more for arrays that are not writable.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE) if file.tell() else b"")
    return [[(key, Stored(mapped, spans)) for key, spans in pairs] for pairs in written]


def _append(file: IO[bytes], lock: threading.Lock, content: Any) -> list[slice]:
    arrays: list[pickle.PickleBuffer] = []
    pickled = pickle.dumps(content, protocol=5, buffer_callback=arrays.append)
    spans = []
    with lock:
        for part in (memoryview(pickled), *(array.raw() for array in arrays)):
            file.write(bytes(-file.tell() % _ALIGNMENT))
            start = file.tell()
            spans.append(slice(start, start + file.write(part)))
    return spans
