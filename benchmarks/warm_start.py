"""Warm against cold starts, on a seven-day window of a synthetic log that moves a day at a time."""

import json
import tempfile
from datetime import timedelta
from pathlib import Path

from standard_log import log_path, standard_config

from lsplm_spark.spark.launch import start_spark
from lsplm_spark.synthetic import FIRST_DAY
from lsplm_spark.workflows.evaluate import evaluate
from lsplm_spark.workflows.parts.config import Output, Training
from lsplm_spark.workflows.parts.request import Request
from lsplm_spark.workflows.train import train

CHAINED = 14


def passes_to(result: dict, loss: float | None = None) -> tuple[int | None, float]:
    """The passes that a run took to reach a validation loss, by default its own lowest."""
    iterations = json.loads(Path(result["model"], "report.json").read_text())["iterations"]
    loss = loss or min(iteration["validation_logloss"] for iteration in iterations)
    return next(
        (iteration["passes"] for iteration in iterations if iteration["validation_logloss"] <= loss), None
    ), loss


def main(folder: str) -> None:
    spark, log = start_spark(), log_path("weeks", range(CHAINED + 8), 10_000, ids=20_000, history=20)
    config = standard_config(train=log, date="dt", holdout=0.3)

    def night(day: int, store: str) -> dict:
        changes = {"output": Output(models=f"{folder}/{store}"), "training": Training(baseline=False)}
        return train(spark, config.model_copy(update=changes), FIRST_DAY + timedelta(6 + day)).to_json()

    chain = [night(day, "chain") for day in range(CHAINED + 1)]
    cold_passes, loss = passes_to(night(1, "cold"))
    print(f"Passes to the cold start's validation loss: cold {cold_passes}, warm {passes_to(chain[1], loss)[0]}")
    warm, promoted = (sum(bool(result[key]) for result in chain[1:]) for key in ("parent", "promoted"))
    print(f"{warm} warm starts, {promoted} promoted")
    for name, result in (("chained", chain[-1]), ("cold", night(CHAINED, "last"))):
        found = evaluate(spark, Request(result["model"], log, FIRST_DAY + timedelta(7 + CHAINED)))
        print(f"The next day's log loss, {name}: {found.logloss:.5f}")


if __name__ == "__main__":
    with tempfile.TemporaryDirectory() as scratch:
        main(scratch)
