"""From Parquet files to a saved model, each as a whole process: `lsplm train`, Spark ML and Vowpal Wabbit."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path
from statistics import median

import pyarrow.parquet as pq
import tomlkit
from matplotlib.figure import Figure
from real_data import real_config
from sklearn.metrics import log_loss
from standard_log import FOLDER, next_day, show, standard_config

from lsplm_spark import Scorer
from lsplm_spark.config.file import Config

HERE, OUT = Path(__file__).parent, FOLDER / "out"
TURNS = 3
Figures = dict[str, float]


def ours(config: Config, test: str, *overrides: str, engine: str = "spark") -> Figures:
    """The whole command with its report, until the process has ended."""
    shutil.rmtree(OUT / "models", ignore_errors=True)
    document = config.model_dump(include={"data", "features"}, exclude_unset=True)
    (OUT / "train.toml").write_text(tomlkit.dumps(document | {"output": {"models": str(OUT / "models")}}))
    began = time.time()
    command = [Path(sys.executable).parent / "lsplm", "train", OUT / "train.toml", "--json", f"--engine={engine}"]
    result = json.loads(subprocess.check_output([*command, *(f"--set={override}" for override in overrides)]))
    seconds, rows = time.time() - began, pq.read_table(test)
    records = json.loads(Path(result["model"], "report.json").read_text())["iterations"][-6:]
    figures = {"seconds": seconds, **result["seconds"], "passes": result["passes"], "kept": result["features_kept"]}
    figures["iteration"] = (records[-1]["seconds"] - records[0]["seconds"]) / (len(records) - 1)
    return figures | {"test log loss": log_loss(rows["clicked"], Scorer.load(result["model"]).score(rows))}


def theirs(job: str, *arguments: str) -> Figures:
    """Until its model is saved. Scoring the test rows comes after."""
    began = time.time()
    figures = json.loads(subprocess.check_output([sys.executable, HERE / f"{job}_job.py", *arguments, OUT / job]))
    return {"seconds": figures.pop("saved") - began} | figures


def in_turns(title: str, ways: dict[str, Callable[[int], Figures]]) -> dict[str, Figures]:
    """Medians. Each way gets the turn's number. Turns spread a virtual machine's drift in speed over all ways."""
    runs: dict[str, list[Figures]] = {name: [] for name in ways}
    for turn in range(TURNS):
        for name, way in ways.items():
            runs[name].append(way(turn))
            show(f"  {name}", runs[name][-1])
    medians = {name: {key: median(run[key] for run in each) for key in each[0]} for name, each in runs.items()}
    for name, figures in medians.items():
        show(f"{title}, {name}", figures)
    return medians


def ranklens() -> None:
    config, test = real_config("ranklens")
    ours(config, test, "model.max_iter=4", engine="local")  # compiles, once for the installation
    ways = {
        "LS-PLM, local": lambda _: ours(config, test, engine="local"),
        "LS-PLM, Spark": lambda _: ours(config, test),
        "Spark ML": lambda _: theirs("spark_ml", "ranklens", config.data.train, test),
    }
    in_turns("RankLens", ways)


def standard() -> None:
    config, test = standard_config(), next_day()
    ways = {
        "Vowpal Wabbit": lambda _: theirs("vowpal_wabbit", config.data.train, test),
        "LS-PLM, max_iter = 4": lambda _: ours(config, test, "model.max_iter=4"),
        "LS-PLM": lambda _: ours(config, test),
        "Spark ML": lambda _: theirs("spark_ml", "standard", config.data.train, test),
    }
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots(
        subplot_kw={"xlabel": "seconds from Parquet files to a saved model", "ylabel": "test log loss"}
    )
    for name, run in in_turns("Standard log", ways).items():
        axes.plot(run["seconds"], run["test log loss"], "o", label=name)
    axes.set_xlim(left=0)
    axes.legend()
    figure.savefig(HERE.parent / "docs/peers.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["ranklens", "standard"], default=["ranklens", "standard"])
    OUT.mkdir(parents=True, exist_ok=True)
    for part in parser.parse_args().only:
        globals()[part]()
