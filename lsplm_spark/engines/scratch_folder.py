"""The folder for scratch files."""

import errno
import tempfile
from collections.abc import Iterator
from contextlib import contextmanager
from pathlib import Path

from lsplm_spark.errors import SetupError


@contextmanager
def scratch_folder() -> Iterator[Path]:
    """A new folder under `TMPDIR`, which is deleted afterwards."""
    with full_disk_named(), tempfile.TemporaryDirectory(prefix="lsplm-", ignore_cleanup_errors=True) as folder:
        yield Path(folder)


@contextmanager
def full_disk_named() -> Iterator[None]:
    try:
        yield
    except OSError as error:
        if error.errno not in (errno.ENOSPC, errno.EDQUOT, errno.EFBIG):
            raise
        raise SetupError(
            f"The folder for scratch files, {tempfile.gettempdir()}, is full. Set TMPDIR to a folder with more room."
        ) from None
