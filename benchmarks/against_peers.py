"""From Parquet files to a saved model, each as a whole process: `lsplm train`, Spark ML and Vowpal Wabbit."""

import argparse
import json
import shutil
import subprocess
import sys
import time
from pathlib import Path

import pyarrow.parquet as pq
import tomlkit
from matplotlib.figure import Figure
from real_data import real_config
from sklearn.metrics import log_loss
from standard_log import FOLDER, next_day, show, standard_config

from lsplm_spark import Scorer
from lsplm_spark.workflows.parts.config import Config

HERE, OUT = Path(__file__).parent, FOLDER / "out"
CUT_SHORT = (4,)  # values of max_iter, for the curve of loss against time


def ours(config: Config, test: str, *overrides: str) -> dict[str, float]:
    """The whole command with its report, until the process has ended."""
    shutil.rmtree(OUT / "models", ignore_errors=True)
    document = config.model_dump(include={"data", "features"}, exclude_unset=True)
    (OUT / "train.toml").write_text(tomlkit.dumps(document | {"output": {"models": str(OUT / "models")}}))
    began = time.time()
    command = [Path(sys.executable).parent / "lsplm", "train", OUT / "train.toml", "--json"]
    result = json.loads(subprocess.check_output([*command, *(f"--set={override}" for override in overrides)]))
    seconds, rows = time.time() - began, pq.read_table(test)
    records = json.loads(Path(result["model"], "report.json").read_text())["iterations"][-6:]
    figures = {"seconds": seconds, **result["seconds"], "passes": result["passes"], "kept": result["features_kept"]}
    figures["iteration"] = (records[-1]["seconds"] - records[0]["seconds"]) / (len(records) - 1)
    return figures | {"test log loss": log_loss(rows["clicked"], Scorer.load(result["model"]).score(rows))}


def theirs(job: str, *arguments: str) -> dict[str, float]:
    """Until its model is saved. Scoring the test rows comes after."""
    began = time.time()
    figures = json.loads(subprocess.check_output([sys.executable, HERE / f"{job}_job.py", *arguments, OUT / job]))
    return {"seconds": figures.pop("saved") - began} | figures


def ranklens() -> None:
    config, test = real_config("ranklens")
    ours(config, test, "model.max_iter=4")  # compiles, once for the installation
    found = {"LS-PLM": ours(config, test), "Spark ML": theirs("spark_ml", "ranklens", config.data.train, test)}
    for name, figures in found.items():
        show(f"RankLens, {name}", figures)


def standard() -> None:
    config, test = standard_config(), next_day()
    found = {
        "Vowpal Wabbit": [theirs("vowpal_wabbit", config.data.train, test)],
        "LS-PLM": [*(ours(config, test, f"model.max_iter={most}") for most in CUT_SHORT), ours(config, test)],
        "Spark ML": [theirs("spark_ml", "standard", config.data.train, test)],
    }
    figure = Figure(figsize=(6, 3.4), layout="constrained")
    axes = figure.subplots(
        subplot_kw={"xlabel": "seconds from Parquet files to a saved model", "ylabel": "test log loss"}
    )
    for name, runs in found.items():
        axes.plot(*([run[key] for run in runs] for key in ("seconds", "test log loss")), "o-", label=name)
        for run in runs:
            show(f"Standard log, {name}", run)
    axes.set_xlim(left=0)
    axes.legend()
    figure.savefig(HERE.parent / "docs/peers.png", dpi=100)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=["ranklens", "standard"], default=["ranklens", "standard"])
    OUT.mkdir(parents=True, exist_ok=True)
    for part in parser.parse_args().only:
        globals()[part]()
