"""Objects in mapped scratch files, so that the operating system decides how much of them stays in memory."""

import mmap
import pickle
import tempfile
from collections.abc import Iterable
from dataclasses import dataclass
from typing import Any

_ALIGNMENT = 64  # bytes, as Arrow and vector registers like it


@dataclass(frozen=True)
class Stored:
    file: memoryview
    spans: list[slice]  # of its pickle, and then of each of its arrays

    def load(self) -> Any:
        """Its arrays are views of the file, and are not copied."""
        pickled, *arrays = (self.file[span] for span in self.spans)
        return pickle.loads(pickled, buffers=arrays)


def store(objects: Iterable[tuple[Any, Any]]) -> list[tuple[Any, Stored]]:
    """Write the second of each pair. The file has no name, so it is gone with its last reader, even after a kill."""
    written = []
    with tempfile.TemporaryFile(prefix="lsplm-") as file:
        for key, content in objects:
            arrays: list[pickle.PickleBuffer] = []
            pickled = pickle.dumps(content, protocol=5, buffer_callback=arrays.append)
            spans = []
            for part in (memoryview(pickled), *(array.raw() for array in arrays)):
                file.write(bytes(-file.tell() % _ALIGNMENT))
                start = file.tell()
                spans.append(slice(start, start + file.write(part)))
            written.append((key, spans))
        if not written:
            return []
        file.flush()
        # Numba would compile its functions once more for arrays that are not writable.
        mapped = memoryview(mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_WRITE))
    return [(key, Stored(mapped, spans)) for key, spans in written]
