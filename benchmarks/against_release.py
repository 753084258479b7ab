"""This installation against an earlier release, given the `lsplm` program of that one's environment."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import tomlkit
from standard_log import FOLDER, show, standard_config, wide_log

OUT = FOLDER / "out"


def demo(program: Path) -> dict[str, float]:
    """The second time, when both have compiled."""
    for _ in range(2):
        shutil.rmtree(OUT / "demo", ignore_errors=True)
        began = time.perf_counter()
        subprocess.run([program, "demo", "--out", OUT / "demo"], check=True, stdout=subprocess.DEVNULL, cwd=OUT)
    return {"seconds": time.perf_counter() - began}


def iteration(program: Path) -> dict[str, float]:
    """The mean of 20 at 4M features, under fixed penalties, with their reviews."""
    shutil.rmtree(OUT / "models", ignore_errors=True)
    document = standard_config(train=wide_log(), holdout=0).model_dump(exclude_unset=True)
    document["features"]["max_features"] = 4_000_000
    (OUT / "wide.toml").write_text(tomlkit.dumps(document | {"model": {"l1": 1, "max_iter": 20}}))
    result = json.loads(subprocess.check_output([program, "train", OUT / "wide.toml", "--json"], cwd=OUT))
    figures = {
        "seconds": result["seconds"]["optimise"] / result["iterations"],
        "preparation": result["seconds"]["prepare"],
    }
    return figures | {"objective": result["objective"], "kept": result["features_kept"]}


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("release", type=Path)
    parser.add_argument("--only", nargs="+", choices=["demo", "iteration"], default=["demo", "iteration"])
    arguments = parser.parse_args()
    OUT.mkdir(parents=True, exist_ok=True)
    for part in arguments.only:
        show(f"{part}, now", ours := globals()[part](Path(sys.executable).parent / "lsplm"))
        show(f"{part}, the release", theirs := globals()[part](arguments.release.absolute()))
        print(f"{part}: {ours['seconds'] / theirs['seconds']:.2f}x", flush=True)
