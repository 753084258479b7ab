"""The engine for a command, by how it was started and what it names. Free memory plays no part."""

import logging
import os
import sys
from collections.abc import Iterator, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from lsplm_spark.config.data import Reading
from lsplm_spark.engines.addresses import is_in_catalog, query_of, table_name
from lsplm_spark.engines.files.formats import format_of
from lsplm_spark.engines.interface import Engine
from lsplm_spark.engines.local.engine import FORMATS, LocalEngine, is_local_path, unknown_options
from lsplm_spark.errors import InputError
from lsplm_spark.pipeline.read.listing import first_file_name
from lsplm_spark.pipeline.write.path_mark import format_of_target
from lsplm_spark.workflows.parts.remembered import without_secrets

log = logging.getLogger(__name__)

_OF_A_CLUSTER = "SPARK_REMOTE", "HADOOP_CONF_DIR", "YARN_CONF_DIR", "SPARK_CONF_DIR", "PYSPARK_SUBMIT_ARGS"


@dataclass(frozen=True)
class Job:
    """What a command reads and writes."""

    sources: Sequence[str] = ()
    targets: Sequence[str] = ()
    stores: Sequence[str] = ()  # of models
    reading: Reading = field(default_factory=Reading)
    where: str | None = None
    spark: Mapping[str, Any] = field(default_factory=dict)  # the section of that name
    is_training: bool = False


def choose_engine(choice: str, job: Job, cleanup: ExitStack) -> Engine:
    """`choice` is that of --engine. Closing `cleanup` leaves a caller's Spark session as it was."""
    need = next(_needs_for_spark(job), None)
    if choice == "local" and need:
        raise InputError(f"The local engine cannot run this, since {need}. Leave out --engine local.")
    reason = "--engine says so"
    if choice == "auto":
        reason = need or next(_signs_of_spark(job), "")
    if choice == "local" or not reason:
        log.info("Engine: local, since %s.", reason or "all files are local and nothing asks for Spark")
        return LocalEngine()
    log.info("Engine: Spark, since %s.", reason)
    from lsplm_spark.engines.spark.choice import engine_of
    from lsplm_spark.engines.spark.launch import start_spark

    hive = any(map(is_in_catalog, [*job.sources, *job.targets]))
    return engine_of(start_spark(hive, job.spark, job.is_training, cleanup), cleanup)


def _needs_for_spark(job: Job) -> Iterator[str]:
    """What the local engine cannot do."""
    for address in [*job.sources, *job.targets]:
        if name := table_name(address):
            yield f"{name} is a table"
        if query_of(address) is not None:
            yield "a source is a query"
    for address in [*job.sources, *job.targets, *job.stores]:
        if not is_local_path(address):
            yield f"{without_secrets(address)} is not a local path"
    if job.where:
        yield "data.where is Spark SQL"
    for key in unknown_options(job.reading):
        yield f"data.options.{key} is an option of Spark's readers"
    formats = {address: _format_of_source(address, job.reading) for address in job.sources}
    formats |= {address: format_of_target(Path(address).name) for address in job.targets}
    for address, kind in formats.items():
        if kind not in FORMATS:
            yield f"{address} is in the format {kind}"


def _format_of_source(address: str, reading: Reading) -> str:
    return format_of(first_file_name(LocalEngine().locate(address), address, reading), reading)


def _signs_of_spark(job: Job) -> Iterator[str]:
    """Where the same paths could mean other files on Spark, or where somebody has set Spark up."""
    if "PYSPARK_GATEWAY_PORT" in os.environ:
        yield "spark-submit started this"
    if _has_session():
        yield "this process has a Spark session"
    if job.spark:
        yield "the configuration has a [spark] section"
    for variable in filter(os.environ.get, _OF_A_CLUSTER):
        yield f"{variable} is set"
    if (home := os.environ.get("SPARK_HOME")) and Path(home, "conf", "spark-defaults.conf").exists():
        yield "SPARK_HOME has a spark-defaults.conf"


def _has_session() -> bool:
    if "pyspark" not in sys.modules:  # importing it takes longer than a small job
        return False
    from pyspark.sql import SparkSession
    from pyspark.sql.utils import is_remote

    return is_remote() or SparkSession._instantiatedSession is not None
