"""The Spark session of a command: the submitted one, or a local one sized for this machine."""

import logging
import os
import shutil
import sys
import warnings
from collections.abc import Mapping
from pathlib import Path

import psutil
from pyspark.sql import SparkSession

from lsplm_spark.errors import SetupError


def is_submitted() -> bool:
    return "PYSPARK_GATEWAY_PORT" in os.environ


def start_spark(hive: bool = False, settings: Mapping[str, str | int | float | bool] | None = None) -> SparkSession:
    """`settings` come last, so they override ours."""
    builder = SparkSession.builder
    if not is_submitted():
        _check_java()
        os.environ.setdefault("PYSPARK_PYTHON", sys.executable)
        builder = builder.appName("lsplm").config(map=_local_settings())
    if hive:
        builder = builder.enableHiveSupport()
    spark = builder.config(map=dict(settings or {})).getOrCreate()
    context = spark.sparkContext
    if context.master.startswith("local"):
        context.pythonExec = sys.executable
    if not context.getConf().contains("spark.log.level"):  # a failure is reported once, by the command
        context.setLogLevel("OFF")
    for name in ("DataFrameQueryContextLogger", "SQLQueryContextLogger"):
        logging.getLogger(name).disabled = True
    warnings.filterwarnings("ignore", module="pyspark")
    return spark


def _local_settings() -> dict[str, str | int | float | bool | None]:
    quiet = (Path(__file__).parent / "quiet.properties").as_uri()
    return {
        "spark.driver.memory": f"{max(psutil.virtual_memory().total // 3 // 2**20, 1024)}m",
        "spark.driver.maxResultSize": "0",
        "spark.driver.defaultJavaOptions": f"-Dlog4j2.configurationFile={quiet}",
        "spark.python.unix.domain.socket.enabled": True,
        "spark.sql.shuffle.partitions": 2 * (os.cpu_count() or 1),
        "spark.ui.enabled": False,
        "spark.ui.showConsoleProgress": False,
    }


def _check_java() -> None:
    home = os.environ.get("JAVA_HOME")
    if not shutil.which("java", path=os.path.join(home, "bin") if home else None):
        raise SetupError("Java was not found. Install Java 17 or later, and put it on PATH or point JAVA_HOME at it.")
