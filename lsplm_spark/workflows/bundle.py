"""`lsplm bundle`: the files that `spark-submit` ships to a cluster."""

import re
import shutil
import subprocess
import sys
import tarfile
import tempfile
from importlib import metadata
from pathlib import Path

from lsplm_spark.errors import SetupError

PACKAGE, LIBRARIES = "lsplm_spark.zip", "lsplm_libraries.tar.gz"


def bundle(folder: Path, conf: Path | None = None) -> str:
    """Returns the options for `spark-submit`. The package is a zip, since `--py-files` does not add a wheel."""
    required = {re.split(r"[^\w.-]", line)[0] for line in metadata.requires("lsplm-spark") or [] if "extra" not in line}
    with tempfile.TemporaryDirectory() as scratch:
        # Pex copies the very versions that are installed here, and needs no package index.
        pex = [sys.executable, "-m", "pex.cli", "venv", "create", "--layout=flat", "--venv-repository", sys.prefix]
        pex += [
            "--pex-root",
            f"{scratch}/pex",
            "--dest-dir",
            f"{scratch}/libraries",
            *required - {"pyspark", "pex", "onnx"},
        ]
        if subprocess.run(pex, stdout=sys.__stderr__, check=False).returncode:
            raise SetupError("Pex could not copy the libraries. Run `lsplm bundle` from a virtual environment.")
        folder.mkdir(parents=True, exist_ok=True)
        with tarfile.open(folder / LIBRARIES, "w:gz", compresslevel=1) as archive:  # the default level takes minutes
            archive.add(f"{scratch}/libraries", ".")
    shutil.make_archive(str(folder / "lsplm_spark"), "zip", Path(__file__).parents[2], "lsplm_spark")
    options = [f"--py-files {folder / PACKAGE} --archives {folder / LIBRARIES}#lsplm"]
    options += [f"--conf spark.{side}.PYTHONPATH=lsplm" for side in ("executorEnv", "yarn.appMasterEnv")]
    return " ".join(options + ([f"--files {conf}"] if conf else []))
