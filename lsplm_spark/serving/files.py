"""Reading a store on any of Arrow's file systems."""

from os import PathLike
from pathlib import Path
from typing import Any

from lsplm_spark.arrow_location import ArrowLocation, file_system_of
from lsplm_spark.location import LocalLocation, Location


def for_reading(path: str | PathLike[str], filesystem: Any) -> Location:
    if filesystem is None and "://" not in str(path):
        return LocalLocation(Path(path).absolute())
    if filesystem is None:
        filesystem, path = file_system_of(str(path))
    return ArrowLocation("", str(path), lambda: filesystem)
