"""How training scales: with rows, features, executors, and with the common-feature trick on and off."""

import argparse
import resource
import subprocess
import sys
import tempfile
from pathlib import Path

from pyspark.sql import SparkSession
from standard_log import classifier, log_path, show, standard_log, time_iterations

from lsplm_spark import synthetic
from lsplm_spark.ml.classifier import prepare_dataset
from lsplm_spark.ml.params import settings_of
from lsplm_spark.spark.launch import start_spark
from lsplm_spark.spark.optimise.training import optimise

sys.path.append(str(Path(__file__).parent.parent))
from tests.processes import standalone_cluster


def measure(spark: SparkSession, title: str, path: str, **params: object) -> dict[str, float]:
    stage = classifier(**{"maxIter": 5, **params})
    with prepare_dataset(stage, spark.read.parquet(path)) as data:
        figures = time_iterations(stage, data)
        stored = spark.sparkContext._jsc.sc().getRDDStorageInfo()
        figures |= {
            "MB in memory": sum(rdd.memSize() for rdd in stored) / 1e6,
            "MB on disk": sum(rdd.diskSize() for rdd in stored) / 1e6,
        }
    show(title, figures | {"preparation": data.seconds, "driver's peak MB": peak_megabytes()})
    return figures


def peak_megabytes() -> float:
    return resource.getrusage(resource.RUSAGE_SELF).ru_maxrss / 1024


def rows() -> None:
    spark = start_spark(settings={"spark.driver.memory": "3g"})  # too little for the larger log's blocks
    small = measure(spark, "2M rows", standard_log())
    large = measure(spark, "20M rows", log_path("tenfold", range(1), 2_000_000))
    print(f"A pass over ten times the rows: {large['pass'] / small['pass']:.1f}x")


def features() -> None:
    """Short histories out of very many ids, so that each id weighs enough to pass the screening."""
    path = log_path("wide", range(1), 400_000, ids=50_000_000, history=36)
    stage = classifier(maxIter=20, maxFeatures=4_000_000)
    with prepare_dataset(stage, start_spark().read.parquet(path)) as data:
        solution = optimise(data, settings_of(stage)).solution
    last = solution.iterations[-1]
    figures = {
        "features": len(data.vocabulary.census.ids) - 1,
        "kept": last.features_kept,
        "iteration": last.seconds / last.number,
    }
    show("The paper's size", figures | {"preparation": data.seconds, "driver's peak MB": peak_megabytes()})


def executors() -> None:
    found = []
    with tempfile.TemporaryDirectory() as folder, standalone_cluster(Path(folder), "4g") as (address, _):
        for cores in (1, 2):
            settings = {"spark.master": address, "spark.cores.max": cores, "spark.executor.memory": "3g"}
            spark = start_spark(settings=settings | {"spark.driver.host": "127.0.0.1"})
            spark.sparkContext.pythonExec = sys.executable
            found.append(measure(spark, f"{cores} executor(s)", standard_log(), numPartitions=cores))
            spark.stop()
    one, two = found
    print(
        f"Two executors: {one['executor'] / two['executor']:.2f}x in compute, {one['pass'] / two['pass']:.2f}x a pass"
    )


def trick() -> None:
    spark, path = start_spark(), log_path("long", range(1), 10_000, ids=20_000, rows_a_session=30, history=397)
    on, off = (
        measure(spark, "Trick on", path, maxIter=30),
        measure(spark, "Trick off", path, maxIter=30, commonCols=[], ownCols=synthetic.COMMON + synthetic.OWN),
    )
    show("Off over on", {name: off[name] / on[name] for name in ("kernel", "pass", "MB in memory")})


PARTS = {part.__name__: part for part in (rows, features, executors, trick)}

if __name__ == "__main__":
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("--only", choices=list(PARTS))
    if only := parser.parse_args().only:
        PARTS[only]()
    else:  # a process each, so that each has its own Spark and its own peak of memory
        for name in PARTS:
            subprocess.run([sys.executable, __file__, "--only", name], check=True)
