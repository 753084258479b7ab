"""Reading a store on any of Arrow's file systems."""

import posixpath
from dataclasses import dataclass
from os import PathLike
from pathlib import Path
from typing import Any, cast

from pyarrow import ArrowInvalid
from pyarrow.fs import FileSelector, FileSystem

from lsplm_spark.errors import InputError
from lsplm_spark.location import LocalLocation, Location


@dataclass(frozen=True)
class _ArrowLocation:
    """The reading half of `Location`."""

    files: Any
    path: str

    def __truediv__(self, name: str) -> "_ArrowLocation":
        return _ArrowLocation(self.files, posixpath.join(self.path, name))

    def __str__(self) -> str:
        return self.path

    @property
    def name(self) -> str:
        return posixpath.basename(self.path.rstrip("/"))

    def exists(self) -> bool:
        return self.files.get_file_info(self.path).type.name != "NotFound"

    def names(self) -> list[str]:
        return sorted(
            info.base_name for info in self.files.get_file_info(FileSelector(self.path, allow_not_found=True))
        )

    def read(self) -> bytes:
        with self.files.open_input_stream(self.path) as stream:
            return stream.read()


def for_reading(path: str | PathLike[str], filesystem: Any) -> Location:
    if filesystem is None and "://" not in str(path):
        return LocalLocation(Path(path).absolute())
    if filesystem is None:
        try:
            filesystem, path = FileSystem.from_uri(str(path).replace("s3a://", "s3://", 1))
        except ArrowInvalid as error:
            raise InputError(f"{error}. Name a local path, or one such as s3://bucket/models.") from None
    return cast(Location, _ArrowLocation(filesystem, str(path)))
