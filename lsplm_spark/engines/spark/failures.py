"""Finding the cause in a failure that has come back from an executor or the JVM."""

import re
from collections.abc import Iterator
from contextlib import contextmanager

from lsplm_spark.errors import InputError, SetupError

_OURS = re.compile(r"lsplm_spark\.errors\.InputError: (.*?)(?: SQLSTATE.*)?$", re.MULTILINE)
_NO_MODULE = re.compile(r"ModuleNotFoundError: No module named '([\w.]+)'")
_UNREADABLE = re.compile(r"\[(?:FAILED_READ_FILE|CANNOT_READ_FILE_FOOTER)[\w.]*\] (.*?)(?: SQLSTATE.*)?$", re.MULTILINE)


def is_from_spark(error: Exception) -> bool:
    return type(error).__module__.startswith(("py4j", "pyspark"))


@contextmanager
def readable_failures() -> Iterator[None]:
    """Raise the known causes as errors of our own, with no Java stack trace."""
    try:
        yield
    except Exception as error:
        if not is_from_spark(error):
            raise
        text = str(error)
        if found := _OURS.search(text):
            raise InputError(found[1]) from None
        if "No space left on device" in text:
            raise SetupError(
                "A disk is full. If it is the one for scratch files, set spark.local.dir to a folder with more room."
            ) from None
        if found := _NO_MODULE.search(text):
            raise SetupError(
                f'The executors\' Python lacks "{found[1].partition(".")[0]}". Install it there, or submit with the '
                "--py-files and --archives that `lsplm bundle` builds."
            ) from None
        if found := _UNREADABLE.search(text):
            raise InputError(f"{found[1]} Mend or remove that file, or set data.format.") from None
        raise
