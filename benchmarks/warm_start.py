"""Fourteen nights on a synthetic log whose items turn over daily: what is reported, what follows, and any drift."""

import json
import tempfile
from datetime import timedelta
from pathlib import Path

from standard_log import log_path, show, standard_config

from lsplm_spark.config.file import OutputSettings
from lsplm_spark.core.settings import Settings
from lsplm_spark.engines.spark.engine import SparkEngine
from lsplm_spark.engines.spark.launch import start_spark
from lsplm_spark.synthetic import FIRST_DAY
from lsplm_spark.workflows.evaluate import Against, evaluate
from lsplm_spark.workflows.parts.request import Request
from lsplm_spark.workflows.train import train

NIGHTS, WINDOW = 14, 3


def main(folder: str) -> None:
    engine, log = (
        SparkEngine(start_spark()),
        log_path("turnover", range(NIGHTS + WINDOW + 1), 4_000, ids=5_000, history=20, turnover=2 / 3),
    )
    config = standard_config(train=log, date="dt", window_days=WINDOW)

    def night(number: int, store: str, settings: Settings, undated: bool = False) -> None:
        day, changes = (
            FIRST_DAY + timedelta(WINDOW - 1 + number),
            {"output": OutputSettings(models=f"{folder}/{store}"), "model": settings},
        )
        if undated:  # the same rows, with a tenth of all sessions held out
            where = f"dt between '{day - timedelta(WINDOW - 1)}' and '{day}'"
            changes["data"] = config.data.model_copy(update={"date": None, "where": where})
        result = train(engine, config.model_copy(update=changes), None if undated else day)
        next_day = Request(result.model, log, day + timedelta(1), {"date": "dt", "where": None})
        found = evaluate(engine, next_day, [], Against()).figures
        figures = {
            "reported AUC": result.summary.validation.auc,
            "next day's": found.auc,
            "its log loss": found.logloss,
        }
        figures |= {"passes": result.summary.passes, "promoted": result.promoted, "warnings": len(result.warnings)}
        learnt = json.loads(Path(result.model, "model.json").read_text())["training"]["penalties"]
        strengths = (
            {f"L2 of {name}": learnt["l2"][name][part] for name, part in (("history", "gate"), ("category", "experts"))}
            if learnt
            else {}
        )
        show(f"{store}, night {number}", figures | strengths)
        if result.reason:
            print(f"  Refused: {result.reason}")

    for number in range(NIGHTS + 1):
        night(number, "warm", Settings())
    night(NIGHTS, "cold", Settings())
    night(NIGHTS, "fixed", Settings(penalties="fixed"))
    night(NIGHTS, "same-day hold-out", Settings(), undated=True)


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
