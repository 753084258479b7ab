"""`lsplm demo`: LS-PLM beside logistic regression and the best possible, on a synthetic log."""

import logging
from datetime import timedelta
from pathlib import Path

import numpy as np
import pyarrow.parquet as pq
import tomlkit
from pyspark.sql import SparkSession

from lsplm_spark import synthetic
from lsplm_spark.errors import InputError
from lsplm_spark.model.assessment import Ranking
from lsplm_spark.workflows.parts.config import load_config
from lsplm_spark.workflows.parts.request import Request
from lsplm_spark.workflows.score import score
from lsplm_spark.workflows.train import train

log = logging.getLogger(__name__)

_DAYS, _SESSIONS_A_DAY, _IDS = 4, 10_000, 50_000


def demo(spark: SparkSession, folder: Path) -> str:
    """Train on all days but the last, score that one, and return a table of the validation figures."""
    folder, last = folder.absolute(), synthetic.FIRST_DAY + timedelta(_DAYS - 1)
    config, scores = _write_inputs(folder), folder / "scores"
    result = train(spark, load_config(str(config), ["training.warm_start=false"]), last - timedelta(1))
    score(
        spark,
        Request(result.model, str(folder / "clicks"), last),
        str(scores),
        ["page_view_id", "item_id", "clicked", "truth"],
    )
    # The last training day was new to both models when they were compared on it, as every day is to the truth.
    rows = pq.read_table(folder / f"clicks/dt={last - timedelta(1)}", columns=["truth", "clicked"])
    best = Ranking.of(rows["truth"].to_numpy(), rows["clicked"].to_numpy() == 1, np.ones(len(rows))).metrics()
    figures = {
        "Logistic regression": result.summary.baseline,
        "LS-PLM": result.summary.validation,
        "Best possible": best,
    }
    lines = [f"{f'Synthetic log, {last - timedelta(1)}':<28}{'log loss':>10}{'AUC':>8}"]
    lines += [f"{name:<28}{found.logloss:>10.4f}{found.auc:>8.4f}" for name, found in figures.items() if found]
    lines += ["", f"Configuration: {config}", f"Scores: {scores}", f"Report: {result.model}/report.html"]
    return "\n".join(lines)


def _write_inputs(folder: Path) -> Path:
    """Write the log and a configuration, and return the latter's path."""
    clicks, config = folder / "clicks", folder / "demo.toml"
    taken = any((folder / name).exists() for name in ("clicks", "models", "scores"))
    if folder.is_file() or (taken and not config.exists()):
        raise InputError(f"{folder} holds something other than a demo. Choose another folder with --out.")
    folder.mkdir(parents=True, exist_ok=True)
    data = {"train": str(clicks), "label": "clicked", "session": "page_view_id", "user": "user_id", "date": "dt"}
    document = {
        "data": data | {"window_days": _DAYS - 1},
        "features": {"common": synthetic.COMMON, "own": synthetic.OWN},
        "output": {"models": str(folder / "models")},
    }
    config.write_text(tomlkit.dumps(document), encoding="utf-8")
    log.info("Writing a synthetic click log of %d days to %s.", _DAYS, clicks)
    synthetic.ClickLog(ids=_IDS).write(clicks, range(_DAYS), _SESSIONS_A_DAY)
    return config
