"""The Spark session of a command: the submitted one, or a local one sized for this machine."""

import logging
import os
import shutil
import sys
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from pyspark import SparkConf, SparkContext
from pyspark.sql import SparkSession

from lsplm_spark.engines.memory import machine_memory
from lsplm_spark.engines.spark.cluster import check_address_space
from lsplm_spark.errors import SetupError

log = logging.getLogger(__name__)

Setting = str | int | float | bool | None
_EVERYWHERE: dict[str, Setting] = {"spark.sql.session.timeZone": "UTC"}  # a scheduler's days are, whatever the driver's


def start_spark(
    hive: bool = False, settings: Mapping[str, Setting] | None = None, training: bool = False
) -> SparkSession:
    """`settings` override `spark-submit`'s, and those override ours."""
    is_submitted = "PYSPARK_GATEWAY_PORT" in os.environ
    ours = _beside_submit(training) if is_submitted else _on_our_own()
    builder = SparkSession.builder.config(map=ours | dict(settings or {}))
    spark = (builder.enableHiveSupport() if hive else builder).getOrCreate()
    if str(spark.sparkContext.master).startswith("local"):
        spark.sparkContext.pythonExec = sys.executable
    else:
        _show_cluster_events(spark.sparkContext)
        check_address_space(spark.sparkContext.getConf())
    _teach_s3(spark)
    # Spark SQL starts its Python workers with this variable. Without it, RDD jobs would start and warm up a second set.
    if spark.conf.get("spark.sql.execution.pyspark.udf.simplifiedTraceback.enabled") == "true":
        spark.sparkContext.environment["SPARK_SIMPLIFIED_TRACEBACK"] = "1"
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    return spark


def _teach_s3(spark: SparkSession) -> None:
    """Airflow and most people write s3://. Amazon's own Hadoop knows that, and Apache's only s3a://."""
    settings = spark.sparkContext._jsc.hadoopConfiguration()
    if settings.get("fs.s3.impl") is None:
        settings.set("fs.s3.impl", "org.apache.hadoop.fs.s3a.S3AFileSystem")


def _show_cluster_events(context: SparkContext) -> None:
    """With Spark's log off, these still tell which application this is, and why an executor was killed."""
    jvm: Any = context._jvm
    log4j = jvm.org.apache.logging.log4j
    if context.getConf().get("spark.log.level", "") == "OFF":
        log4j.core.config.Configurator.setLevel("org.apache.spark.scheduler.cluster", log4j.Level.WARN)
    log.info("Spark application %s.", context.applicationId)


def _beside_submit(training: bool) -> dict[str, Setting]:
    SparkContext._ensure_initialized()  # connects to the submitted JVM, so that SparkConf sees its settings
    given = SparkConf()
    ours = _EVERYWHERE | {"spark.log.level": "OFF"}  # a failure is reported once, by the command
    if str(given.get("spark.master")).startswith("local"):
        ours |= _one_machine()
    elif training:  # its tasks write no files, so running one twice is safe on every file system
        ours["spark.speculation"] = True
    return {key: value for key, value in ours.items() if not given.contains(key)}


def _on_our_own() -> dict[str, Setting]:
    _check_java()
    quiet = (Path(__file__).parent / "quiet.properties").as_uri()
    return (
        _EVERYWHERE
        | _one_machine()
        | {
            "spark.app.name": "lsplm",
            "spark.driver.memory": f"{max(machine_memory() // 3 // 2**20, 1024)}m",
            "spark.driver.maxResultSize": "0",
            "spark.driver.defaultJavaOptions": f"-Dlog4j2.configurationFile={quiet}",
            "spark.ui.enabled": False,
            "spark.ui.showConsoleProgress": False,
        }
    )


def _one_machine() -> dict[str, Setting]:
    """Nothing crosses a network, so compressing it would only cost time."""
    uncompressed = dict.fromkeys(["spark.rdd.compress", "spark.shuffle.compress", "spark.broadcast.compress"], False)
    return {"spark.sql.shuffle.partitions": 2 * (os.cpu_count() or 1), **uncompressed}


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        raise SetupError(
            "Java was not found, and Spark needs it. Install Java 17 or later, and put it on PATH or set JAVA_HOME."
        )
