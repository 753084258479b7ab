"""RankLens's raw columns with LocalClassifier and with `lsplm train`, each as a whole process, for three seeds."""

import shutil
import subprocess
import sys
import time

import pyarrow.parquet as pq
from against_peers import OUT, Figures, in_turns, ours
from real_data import real_config
from sklearn.metrics import log_loss

from lsplm_spark import Scorer

PROGRAM = """
import sys, pyarrow.parquet as pq
from lsplm_spark import LocalClassifier
training, validation = pq.read_table(sys.argv[1]), pq.read_table(sys.argv[2])
model = LocalClassifier(features={features}, session="page_view_id", seed={seed})
model.fit(training, "clicked", validation=(validation, "clicked")).save(sys.argv[3])
"""


def local(seed: int) -> Figures:
    shutil.rmtree(OUT / "local", ignore_errors=True)
    program, began = PROGRAM.format(features=config.features.model_dump(exclude_unset=True), seed=seed), time.time()
    subprocess.run(
        [sys.executable, "-c", program, config.data.train, config.data.validation, OUT / "local"], check=True
    )
    seconds, rows = time.time() - began, pq.read_table(test)
    return {"seconds": seconds, "test log loss": log_loss(rows["clicked"], Scorer.load(OUT / "local").score(rows))}


if __name__ == "__main__":
    OUT.mkdir(parents=True, exist_ok=True)
    config, test = real_config("ranklens")
    local(0)  # compiles
    ways = {"LocalClassifier": local, "lsplm train": lambda seed: ours(config, test, f"model.seed={seed}")}
    in_turns("RankLens", ways)
