"""Test log loss of the commands themselves beside tuned rivals, with the processor seconds that each took."""

import argparse
import json
import os
import shutil
import subprocess
import sys
from pathlib import Path
from statistics import median

import tomlkit
from real_data import real_config
from sklearn.metrics import log_loss, roc_auc_score
from standard_log import FOLDER, show

from lsplm_spark.config.file import Config

NAMES, SEEDS = ("adult", "kuairand", "ranklens", "movielens"), 3
OUT = FOLDER / "quality"


def processor_seconds() -> float:
    """Of this process and of the commands that it has run."""
    return sum(os.times()[:4])


def lsplm(*arguments: object) -> tuple[str, float]:
    began = processor_seconds()
    printed = subprocess.check_output([Path(sys.executable).parent / "lsplm", *arguments], stderr=subprocess.DEVNULL)
    return printed.decode(), processor_seconds() - began


def trained(title: str, document: str, test: str) -> None:
    """Medians over the seeds. The last seed's model stays in `OUT`."""
    (conf := OUT / f"{title}.toml").write_text(document)
    runs = []
    for seed in range(SEEDS):
        shutil.rmtree(store := OUT / title, ignore_errors=True)
        printed, seconds = lsplm("train", conf, "--json", f"--set=model.seed={seed}", f"--set=output.models={store}")
        figures = json.loads(lsplm("evaluate", "--model", store, "--input", test, "--json")[0])
        kept = json.loads(printed)["features_kept"]
        runs.append({"log loss": figures["logloss"], "AUC": figures["auc"], "seconds": seconds, "features": kept})
    show(title, {key: median(run[key] for run in runs) for key in runs[0]})


def ours(name: str, config: Config, test: str) -> None:
    named = config.model_dump(include={"data", "features"}, exclude_unset=True)
    trained(f"{name}-plain", tomlkit.dumps(named), test)
    given = (f"--set=data.{key}={_as_toml(value)}" for key, value in named["data"].items() if key != "train")
    proposed, seconds = lsplm("init", config.data.train, "--label", config.data.label, *given)
    show(f"{name}, init", {"seconds": seconds})
    trained(f"{name}-init", proposed, test)


def _as_toml(value: object) -> str:
    table = tomlkit.inline_table()
    table["value"] = value
    return table.item("value").as_string()


def theirs(name: str, config: Config, test: str, chosen: list[str]) -> None:
    """The seconds are those of all set-ups, since a tuned model needs them all."""
    import neural_rivals
    import rivals

    log = rivals.Log.of(config, test)
    for rival in chosen:
        began = processor_seconds()
        set_ups = list((getattr(rivals, rival, None) or getattr(neural_rivals, rival))(log))
        losses = [log_loss(log.clicked[log.validation], scores(log.validation)) for scores in set_ups]
        seconds, best = processor_seconds() - began, losses.index(min(losses))
        clicked, scores = log.clicked[log.test], set_ups[best](log.test)
        figures = {"log loss": log_loss(clicked, scores), "AUC": roc_auc_score(clicked, scores), "seconds": seconds}
        show(f"{name}, {rival}, set-up {best + 1} of {len(set_ups)}", figures)


if __name__ == "__main__":
    models = "lsplm", "ridge", "light_gbm", "cat_boost", "factorisation_machine", "deep_fm"
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", nargs="+", choices=NAMES, default=NAMES)
    parser.add_argument("--models", nargs="+", choices=models, default=models)
    arguments = parser.parse_args()
    OUT.mkdir(parents=True, exist_ok=True)
    for each in arguments.only:
        if "lsplm" in arguments.models:
            ours(each, *real_config(each))
        if others := [model for model in arguments.models if model != "lsplm"]:
            theirs(each, *real_config(each), others)
