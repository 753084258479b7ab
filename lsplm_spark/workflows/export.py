"""`lsplm export`: a model as one file for servers in other languages."""

from pathlib import Path

from lsplm_spark.errors import InputError
from lsplm_spark.export.onnx_model import to_onnx
from lsplm_spark.model.artifact import MANIFEST, WEIGHTS
from lsplm_spark.model.location import LocalLocation, Location
from lsplm_spark.model.store import new_name, open_model


def export(model: Location, file: Path, use_position: bool) -> str:
    """A server that watches the file never sees a part of it."""
    if file.is_dir() or file.name in (MANIFEST, WEIGHTS) or ":/" in str(file):
        raise InputError(f"{file} cannot take the ONNX model. Name a local file, such as model.onnx.")
    folder, artifact = open_model(model)
    content = to_onnx(artifact if use_position else artifact.without_position())
    staged = LocalLocation(file.with_name(f".{new_name()}"))
    try:
        staged.write(content)
        staged.replace(LocalLocation(file))
    except OSError as error:
        raise InputError(f"{file} cannot be written: {error.strerror}. Choose another path.") from None
    finally:
        if staged.exists():
            staged.delete()
    return f"Version {folder.name} is in {file} ({len(content):,} bytes)."
