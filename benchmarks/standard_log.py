"""The synthetic logs that the benchmarks share. They are written once, under `LSPLM_BENCHMARK_DIR`."""

import os
import tempfile
import timeit
from concurrent.futures import ProcessPoolExecutor
from pathlib import Path

from pyspark.sql import SparkSession

from lsplm_spark import LSPLMClassifier, synthetic
from lsplm_spark.ml.fitting import fit_prepared
from lsplm_spark.spark.training_set import TrainingSet
from lsplm_spark.workflows.config import Config

FOLDER = Path(os.environ.get("LSPLM_BENCHMARK_DIR", Path(tempfile.gettempdir(), "lsplm-benchmarks")))


def log_path(name: str, days: range, sessions_a_day: int, **shape: int) -> str:
    folder = FOLDER / name
    if not (folder / "_SUCCESS").exists():
        with ProcessPoolExecutor(1) as apart:  # so that it does not count in this process's peak of memory
            apart.submit(synthetic.ClickLog(**shape).write, folder, days, sessions_a_day).result()
        (folder / "_SUCCESS").touch()
    return str(folder)


def standard_log() -> str:
    """2M rows, 10 a session, with 100 common and 10 own features out of 500,000."""
    return log_path("standard", range(1), 200_000)


def next_day() -> str:
    """200,000 rows to test on."""
    return log_path("next-day", range(1, 2), 20_000)


def standard_config(**data: object) -> Config:
    """Default settings, with any further keys of `[data]`."""
    data = {"train": standard_log(), "label": "clicked", "session": "page_view_id", **data}
    features = {"common": synthetic.COMMON, "own": synthetic.OWN}
    return Config(data=data, features=features, output={"models": str(FOLDER / "out/models")})


def classifier(**params: object) -> LSPLMClassifier:
    columns = {"commonCols": synthetic.COMMON, "ownCols": synthetic.OWN}
    return LSPLMClassifier(**{**columns, "sessionCol": "page_view_id", "labelCol": "clicked", **params})


def time_iterations(stage: LSPLMClassifier, data: TrainingSet) -> dict[str, float]:
    """Seconds an iteration, every line-search evaluation included, and where they go."""
    fit_prepared(stage.copy().setParams(maxIter=1), data)  # compiles on the workers
    watch = data.objective.stopwatch = type(data.objective.stopwatch)()
    solution = fit_prepared(stage, data)[1]
    last = solution.iterations[-1]
    seconds = {
        "iteration": last.seconds,
        "kernel": watch.kernel,
        "reading blocks": watch.task - watch.kernel,
        "traffic and Spark": watch.whole - watch.task,
        "of which broadcast": watch.broadcast,
        "driver": last.seconds - watch.whole,
    }
    a_pass = {
        "pass": watch.whole,
        "executor": watch.task,
        "MB out": watch.bytes_out / 1e6,
        "MB back": watch.bytes_back / 1e6,
    }
    counts = {"passes": watch.passes, "features": len(data.vocabulary.columns) - 1, "kept": last.features_kept}
    return {k: v / last.number for k, v in seconds.items()} | {k: v / watch.passes for k, v in a_pass.items()} | counts


def empty_job_seconds(spark: SparkSession) -> float:
    """Spark's own overhead: a Python job with no data."""
    nothing = spark.sparkContext.parallelize([0, 0], 2)
    return min(timeit.repeat(lambda: nothing.map(abs).sum(), number=1, repeat=3))


def show(title: str, figures: dict[str, float]) -> None:
    print(
        f"{title}: "
        + ", ".join(
            f"{name} {value:,.5g}" if value < 1e4 else f"{name} {value:,.0f}" for name, value in figures.items()
        ),
        flush=True,
    )
