"""How the commands' times grow with files, columns and days, and with explanations. Whole processes, no Spark."""

import shutil
import subprocess
import sys
import time
from pathlib import Path
from statistics import median
from tempfile import TemporaryDirectory

import numpy as np
import pandas as pd
import tomlkit

from lsplm_spark import synthetic

TURNS = 3
RANDOM = np.random.default_rng(0)
VALUES = {"user": 5000, "item": 2000, "category": 50, "site": 200, "slot": 10, "device": 4}


def ids(rows: int) -> pd.DataFrame:
    log = pd.DataFrame({name: synthetic.long_tail(RANDOM, count, rows) for name, count in VALUES.items()})
    return log.assign(clicked=RANDOM.random(rows) < 0.15 + 0.1 * np.sin(log["category"]))


def training(folder: Path, name: str, log: pd.DataFrame, files: int = 1, **sections: dict) -> list[str]:
    """The command that trains on this log."""
    (folder / name).mkdir()
    for number, rows in enumerate(np.array_split(np.arange(len(log)), files)):
        log.iloc[rows].to_parquet(folder / name / f"{number}.parquet", index=False)
    document = {"data": {"train": name, "label": "clicked"}, "features": {"own": list(log.columns.drop("clicked"))}}
    (folder / f"{name}.toml").write_text(tomlkit.dumps(document | sections))
    return ["train", f"{name}.toml"]


def wide(columns: int) -> pd.DataFrame:
    log = pd.DataFrame(RANDOM.integers(5, size=(5000, columns))).add_prefix("c")
    return log.assign(clicked=RANDOM.random(len(log)) < 0.1 + 0.1 * log["c0"])


def scoring_days(folder: Path, count: int) -> list[str]:
    days = pd.date_range("2026-01-01", periods=count).strftime("%Y-%m-%d")
    ids(10_000 * count).assign(dt=RANDOM.choice(days, 10_000 * count)).to_parquet(folder / f"{count}.parquet")
    return ["score", "--model=of-ids", f"--input={count}.parquet", "--output=scores", f"--date={days[0]}..{days[-1]}"]


def seconds(folder: Path, command: list[str]) -> float:
    for made in ("models", "scores"):
        shutil.rmtree(folder / made, ignore_errors=True)
    began = time.perf_counter()
    subprocess.run([Path(sys.executable).parent / "lsplm", *command], cwd=folder, check=True, capture_output=True)
    return time.perf_counter() - began


def main(folder: Path) -> None:
    log = ids(100_000)
    seconds(folder, training(folder, "ids", log, output={"models": "of-ids"}))
    sessions = synthetic.ClickLog().table(0, 20_000).to_pandas()
    data = {"train": "sessions", "label": "clicked", "session": "page_view_id"}
    features = {"common": synthetic.COMMON, "own": synthetic.OWN}
    seconds(
        folder, training(folder, "sessions", sessions, data=data, features=features, output={"models": "of-sessions"})
    )
    plain = ["score", "--model=of-sessions", "--input=sessions", "--output=scores", "--keep=item_id"]
    pairs = {
        "5,000 files against one": [training(folder, f"files-{count}", log, count) for count in (5000, 1)],
        "3,000 columns against 300": [training(folder, f"wide-{count}", wide(count)) for count in (3000, 300)],
        "120 days against 12": [scoring_days(folder, count) for count in (120, 12)],
        "--explain against plain scoring": [[*plain, "--explain"], plain],
    }
    for name, commands in pairs.items():
        turns = [[seconds(folder, command) for command in commands] for _ in range(TURNS)]
        large, small = map(median, zip(*turns, strict=True))
        print(f"{name}: {large:.1f} s and {small:.1f} s, {large / small:.1f} times", flush=True)


if __name__ == "__main__":
    with TemporaryDirectory() as scratch:
        main(Path(scratch))
