"""`lsplm bundle`: the files that `spark-submit` ships to a cluster."""

import re
import subprocess
import sys
import tarfile
import tempfile
import zipfile
from importlib import metadata
from pathlib import Path

import lsplm_spark
from lsplm_spark.errors import SetupError

PACKAGE, LIBRARIES = "lsplm_spark.zip", "lsplm_libraries.tar.gz"


def bundle(folder: Path) -> str:
    """Returns the options for `spark-submit`."""
    folder.mkdir(parents=True, exist_ok=True)
    pack_package(folder / PACKAGE)
    pack_libraries(folder / LIBRARIES)
    return (
        f"--py-files {folder / PACKAGE} --archives {folder / LIBRARIES}#lsplm --conf spark.executorEnv.PYTHONPATH=lsplm"
    )


def pack_package(target: Path) -> None:
    """A zip, since `--py-files` does not add a wheel."""
    root = Path(lsplm_spark.__file__).parent
    with zipfile.ZipFile(target, "w", zipfile.ZIP_DEFLATED) as archive:
        for file in sorted(root.rglob("*")):
            if file.is_file() and "__pycache__" not in file.parts:
                archive.write(file, file.relative_to(root.parent))


def pack_libraries(target: Path) -> None:
    """All that the package needs but PySpark, which the cluster has, in the versions installed here."""
    required = [re.split(r"[^\w.-]", line)[0] for line in metadata.requires("lsplm-spark") or [] if "extra" not in line]
    pinned = [f"{name}=={metadata.version(name)}" for name in required if name != "pyspark"]
    with tempfile.TemporaryDirectory() as folder:
        command = [sys.executable, "-m", "pip", "install", "--quiet", "--no-compile", "--target", folder, *pinned]
        if subprocess.run(command, stdout=sys.__stderr__, check=False).returncode:
            raise SetupError("pip could not fetch the libraries. Check its messages above, and its package index.")
        with tarfile.open(target, "w:gz", compresslevel=1) as archive:
            for entry in sorted(Path(folder).iterdir()):
                archive.add(entry, entry.name)
