"""Vowpal Wabbit from Parquet files to a saved model. Usage: vowpal_wabbit_job.py standard|feed TRAIN TEST OUT

Arrow writes its text format, and it learns in one pass. It is told the pairs of columns in which the log's
interactions are. Prints its figures as JSON.
"""

import json
import subprocess
import sys
import time
from concurrent.futures import ThreadPoolExecutor
from functools import partial
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq

VW = [sys.executable, "-m", "vowpalwabbit", "--quiet"]
LEARNING = {
    "standard": ["-b22", "-l0.15", "-qhc", "-qhp"],
    "feed": ["-b24", "-l0.15", "-qgc", "-quc", "-qgi"],
}
NAMESPACES = {
    "standard": {"u": "user_id", "a": "age_band", "d": "device", "i": "item_id", "c": "category", "b": "brand"},
    "feed": {"u": "user", "g": "segment", "i": "item", "c": "category", "s": "site", "l": "slot"},
}


def as_text(log: str, file: Path) -> pa.Buffer:
    table = pq.ParquetFile(file).read().combine_chunks().to_batches()[0]
    parts = [pc.if_else(pc.equal(table["clicked"], 1), "1", "-1")]
    for letter, name in NAMESPACES[log].items():
        parts += [f"|{letter}", table[name].cast(pa.string())]
    if log == "standard":
        parts += ["|p", pc.floor(pc.add(pc.multiply(pc.ln(table["price"]), 2), 20)).cast(pa.string())]
        for space, name in (("|h:0.1", "history"), ("|t:0.4", "tags")):
            parts += [space, pc.binary_join(table[name].cast(pa.list_(pa.string())), " ")]
    lines = pc.binary_join_element_wise(*parts, "\n", " ")
    return lines.buffers()[2][: np.frombuffer(lines.buffers()[1], np.int32)[len(lines)]]


def stream(log: str, folder: str, *arguments: str) -> None:
    """Conversion runs beside the learner, and nothing is written to disk in between."""
    with (
        subprocess.Popen([*VW, "-d", "/dev/stdin", *arguments], stdin=subprocess.PIPE) as learner,
        ThreadPoolExecutor(1) as pool,
    ):
        for text in pool.map(partial(as_text, log), sorted(Path(folder).rglob("*.parquet"))):
            learner.stdin.write(text)
    assert learner.returncode == 0


def main(log: str, train: str, test: str, out: str) -> None:
    stream(log, train, "--loss_function=logistic", *LEARNING[log], "--predict_only_model", "-f", out)
    saved = time.time()
    stream(log, test, "-t", "-i", out, "-p", f"{out}.scores")
    signs = 2 * pq.read_table(test, columns=["clicked"])["clicked"].to_numpy() - 1
    print(json.dumps({"saved": saved, "test log loss": np.logaddexp(0, -signs * np.loadtxt(f"{out}.scores")).mean()}))


if __name__ == "__main__":
    main(*sys.argv[1:])
