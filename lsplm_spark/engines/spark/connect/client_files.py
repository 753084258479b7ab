"""Files as the client sees them. Connect has no calls for files, so client and server must both reach them."""

import os
import re
from pathlib import Path

from lsplm_spark.arrow_location import ArrowLocation
from lsplm_spark.errors import InputError
from lsplm_spark.location import LocalLocation, Location

_LOCAL = re.compile(r"^(file:|dbfs:(?=/Volumes/))/*(?=/)")  # Databricks mounts its volumes under their own names


def locate(address: str) -> LocalLocation | ArrowLocation:
    """A relative path starts at the client's working directory."""
    path = _LOCAL.sub("", address)
    return (
        ArrowLocation.of(path) if re.match(r"[A-Za-z][\w+.-]*:/", path) else LocalLocation(Path(os.path.abspath(path)))
    )


def require_shared(written: Location) -> None:
    """The server has just written something there."""
    if not written.names():
        raise InputError(
            f"The Spark Connect server wrote to {written}, but this machine does not see that. "
            "Name a place that both reach, such as a bucket or a shared mount."
        )
