"""The engine that runs on a Spark session."""

import re
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.engines import memory
from lsplm_spark.engines.files.faults import not_readable
from lsplm_spark.engines.files.formats import TEXT_FORMATS
from lsplm_spark.engines.interface import Files, Scan, Shared
from lsplm_spark.engines.spark.catalog import SparkCatalog
from lsplm_spark.engines.spark.cluster import planned_tasks
from lsplm_spark.engines.spark.failures import is_from_spark
from lsplm_spark.engines.spark.memory_limits import demands_of
from lsplm_spark.engines.spark.storage import locate
from lsplm_spark.engines.spark.table import SparkTable
from lsplm_spark.engines.spark.text_files import read_text
from lsplm_spark.engines.spark.typed_files import read_typed
from lsplm_spark.errors import InputError, first_line
from lsplm_spark.location import Location

_ROWS_A_TASK = 250_000
_ZONES: dict[str, str] = {}  # by the setting, since asking Spark takes time


@dataclass(frozen=True)
class SparkEngine:
    spark: SparkSession
    name = "spark"

    @property
    def time_zone(self) -> str:
        """Java has names for zones that Arrow lacks, such as GMT+8."""
        if (setting := str(self.spark.conf.get("spark.sql.session.timeZone"))) not in _ZONES:
            ((zone,),) = self.spark.sql("values (date_format(timestamp_seconds(0), 'VV'))").collect()
            _ZONES[setting] = re.sub(r"^(GMT|UTC|UT)(?=[+-])", "", re.sub(r"^(Z|UT)$", "UTC", zone))
        return _ZONES[setting]

    @property
    def cores(self) -> int:
        return self.spark.sparkContext.defaultParallelism

    @property
    def catalog(self) -> SparkCatalog:
        return SparkCatalog(self.table_of, self.spark)

    def table_of(self, frame: DataFrame) -> SparkTable:
        return SparkTable(self, frame)

    def locate(self, address: str) -> Location:
        return locate(self.spark, address)

    def scan(self, files: Files, cleanup: ExitStack | None) -> Scan:
        options = files.reading.reader_options | ({"basepath": files.base} if files.base else {})
        try:
            if files.format in TEXT_FORMATS:
                text = read_text(self.spark, files, options, cleanup)
                return Scan(self.table_of(text.frame), text.lines, text.malformed)
            return Scan(self.table_of(self._read_typed(files, options)))
        except (AnalysisException, IllegalArgumentException) as error:
            remedy = "Check data.format and data.options."
            raise InputError(f"{files.address} cannot be read: {first_line(error)} {remedy}") from None

    def share(self, value: Any) -> Shared:
        return self.spark.sparkContext.broadcast(value)

    def shuffle_tasks(self, rows: int) -> int:
        """A number of our own. Spark's follows the size of compressed blocks, which follows the order of arrival."""
        return max(self.cores, rows // _ROWS_A_TASK)

    def training_partitions(self, rows: int) -> int:
        return planned_tasks(self.spark.sparkContext.getConf(), self.cores, rows)

    def require_memory(self, plan: memory.MemoryPlan) -> None:
        memory.require(plan, demands_of(self.spark.sparkContext, plan))

    def _read_typed(self, files: Files, options: dict[str, str]) -> DataFrame:
        try:
            if files.format == "libsvm":  # each file would otherwise get the size of its own highest index
                return self.spark.read.load(files.paths, "libsvm", **{"numfeatures": str(2**31 - 1)} | options)
            return read_typed(self.spark, files.paths, files.format, options)
        except Exception as error:
            if isinstance(error, AnalysisException | IllegalArgumentException) or not is_from_spark(error):
                raise
            raise not_readable(files.address, files.format, first_line(error)) from None
