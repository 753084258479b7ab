import os
import subprocess
import sys
import tomllib
from pathlib import Path

import pyarrow.parquet as pq

from lsplm_spark import Scorer


def write_csv(file, rows):
    lines = ["Row Id,View,User,Item_ID,Zip,Price,Stock,Genres,When,Outcome"]
    for n in range(rows):
        outcome = "click" if n % 37 < 9 else "skip"
        lines.append(
            f"r{n},{n // 4},u{n // 4 % 9},{n % 37},0{n % 31},{n % 11}.5,{n % 41},a|g{n % 3},2026-12-01,{outcome}"
        )
    file.write_text("\n".join(lines))
    return file


def test_init_tells_columns_apart(lsplm, tmp_path):
    printed = lsplm("init", write_csv(tmp_path / "a.csv", 2000), "--label", "outcome", "--session", "view").out
    config = tomllib.loads(printed)
    assert config["data"]["positive"] == "click"
    assert config["features"] == {
        "common": ["User"],
        "own": ["Item_ID", "Zip", "Price", "Stock", "Genres"],
        "binned": ["Price", "Stock"],
        "split": {"Genres": "|"},
    }
    assert '"Row Id" (unique in every row)' in printed


def test_twenty_rows_give_a_model_or_say_why_not(lsplm, tmp_path):
    source, config = write_csv(tmp_path / "a.csv", 20), tmp_path / "c.toml"
    config.write_text(lsplm("init", source, "--label", "Outcome").out)
    command = (
        "train",
        config,
        "--set",
        f"output.models={tmp_path}/models",
        "--set",
        "training.partitions=25",
        "--set",
        "model.max_iter=1",
    )
    lsplm(*command, "--set", "data.holdout=0.1").refuses("too few", "data.holdout = 0")
    assert lsplm(*command).code == 0
    assert lsplm("score", "--model", tmp_path / "models", "--input", source, "--output", tmp_path / "out").code == 0
    assert pq.read_table(tmp_path / "out")["Zip"].to_pylist()[:2] == ["00", "01"]


def test_a_column_that_looks_like_a_measure_can_be_named_as_ids(lsplm, tmp_path):
    source, config = tmp_path / "a.csv", tmp_path / "c.toml"
    source.write_text("os;price;y\n" + "10.1;NA;1\n10.10;2.5;0\n10.1b;3.5;0\n" * 10)
    lsplm("init", source, "--label", "y").refuses('"os"', "10.1b", "data.ids")
    config.write_text(lsplm("init", source, "--label", "y", "--set", "data.ids=['OS']").out)
    settings = f"output.models={tmp_path}/models", "model.regions=1", "model.max_iter=5", "training.baseline=false"
    assert lsplm("train", config, *(f"--set={setting}" for setting in settings)).code == 0
    found = Scorer.load(tmp_path / "models").explain({"os": "10.1", "price": "n/a"}).features
    assert {name for name, _ in found} == {"os=10.1", "price=(missing)"}


def test_missing_java_gets_one_line(tmp_path):
    environment = {key: value for key, value in os.environ.items() if key != "JAVA_HOME"} | {"PATH": str(tmp_path)}
    done = subprocess.run(
        [Path(sys.executable).parent / "lsplm", "demo"], env=environment, capture_output=True, text=True, cwd=tmp_path
    )
    assert done.returncode == 1
    assert done.stderr.splitlines() == [
        "lsplm: Java was not found. Install Java 17 or later, and put it on PATH or point JAVA_HOME at it."
    ]
