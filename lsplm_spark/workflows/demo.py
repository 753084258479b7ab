"""`lsplm demo`: LS-PLM beside logistic regression and the best possible, on a synthetic log."""

import logging
from datetime import timedelta
from pathlib import Path

import tomlkit
from pyspark.sql import SparkSession

from lsplm_spark import synthetic
from lsplm_spark.errors import InputError
from lsplm_spark.spark.evaluate.metrics import rank
from lsplm_spark.spark.tables.labels import Classes, read_labels
from lsplm_spark.workflows.evaluate import evaluate
from lsplm_spark.workflows.parts.config import load_config
from lsplm_spark.workflows.parts.request import Request
from lsplm_spark.workflows.score import score
from lsplm_spark.workflows.train import train

log = logging.getLogger(__name__)

_DAYS, _SESSIONS_A_DAY, _IDS = 4, 10_000, 50_000
_LINEAR = ["model.regions=1", "model.l1=10", "model.l21=0"]


def demo(spark: SparkSession, folder: Path) -> str:
    """Train on all days but the last, and return a table of the results on that one."""
    folder, last = folder.absolute(), synthetic.FIRST_DAY + timedelta(_DAYS - 1)
    config, scores = _write_inputs(folder), folder / "scores"
    lines = [f"{f'Synthetic log, {last}':<28}{'log loss':>10}{'AUC':>8}"]
    for name, overrides in (("Logistic regression", [*_LINEAR, f"output.models={folder / 'linear'}"]), ("LS-PLM", [])):
        result = train(spark, load_config(str(config), [*overrides, "training.warm_start=false"]), last - timedelta(1))
        request = Request(result.model, str(folder / "clicks"), last)
        found = evaluate(spark, request)
        lines.append(f"{name:<28}{found.logloss:>10.4f}{found.auc:>8.4f}")
    score(spark, request, str(scores), ["page_view_id", "item_id", "clicked", "truth"])
    scored = read_labels(spark.read.parquet(str(scores / f"dt={last}")), "clicked", None, Classes(), "The demo")
    best = rank(scored.frame, "truth")
    lines.append(f"{'Best possible':<28}{best.logloss:>10.4f}{best.auc:>8.4f}")
    lines += ["", f"Configuration: {config}", f"Scores: {scores}", f"Report: {request.model}/report.html"]
    return "\n".join(lines)


def _write_inputs(folder: Path) -> Path:
    """Write the log and a configuration, and return the latter's path."""
    clicks, config = folder / "clicks", folder / "demo.toml"
    taken = any((folder / name).exists() for name in ("clicks", "linear", "models", "scores"))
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
