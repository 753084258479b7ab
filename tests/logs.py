"""Small synthetic logs and configurations for the tests."""

import json
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq

from lsplm_spark import synthetic

ROOT = Path(__file__).parent.parent
SAMPLE = ROOT / "tests/samples/format-1"
RICH_SAMPLE = ROOT / "tests/samples/format-2"
LOG = synthetic.ClickLog(ids=1000, history=12)
COLUMNS = {
    "commonCols": synthetic.COMMON,
    "ownCols": synthetic.OWN,
    "sessionCol": "page_view_id",
    "labelCol": "clicked",
}


def write_days(folder, days, sessions=1500):
    LOG.write(folder, range(days), sessions)
    return folder


def shuffle_labels(partition):
    for file in partition.glob("*.parquet"):
        table = pq.ParquetFile(file).read()
        shuffled = pa.array(np.random.default_rng(0).permutation(table["clicked"].to_numpy()))
        pq.write_table(table.set_column(table.schema.get_field_index("clicked"), "clicked", shuffled), file)


def write_toml(file, **sections):
    def value(entry):
        if isinstance(entry, dict):
            return "{" + ", ".join(f"{json.dumps(key)} = {value(inner)}" for key, inner in entry.items()) + "}"
        return json.dumps(entry, default=str)

    lines = []
    for section, keys in sections.items():
        lines += [f"[{section}]", *(f"{key} = {value(entry)}" for key, entry in keys.items())]
    file.write_text("\n".join(lines))
    return str(file)


def write_config(folder, source):
    """A daily job on a two-day window, with its store in `folder`."""
    return write_toml(
        folder / "daily.toml",
        data={
            "train": source,
            "label": "clicked",
            "session": "page_view_id",
            "date": "dt",
            "window_days": 2,
            "holdout": 0.3,
        },
        features={"common": synthetic.COMMON, "own": synthetic.OWN},
        model={"regions": 4, "max_iter": 20, "patience": 5},
        training={"baseline": False},
        output={"models": folder / "models"},
    )


def contents(folder):
    """Every file's bytes, by path."""
    return {str(file.relative_to(folder)): file.read_bytes() for file in folder.rglob("*") if file.is_file()}
