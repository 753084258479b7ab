"""The engine that runs on a Spark session."""

from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from py4j.protocol import Py4JJavaError
from pyspark import AccumulatorParam, Broadcast, SparkContext
from pyspark.errors import AnalysisException, IllegalArgumentException
from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.engines import memory
from lsplm_spark.engines.files.faults import not_readable
from lsplm_spark.engines.files.formats import TEXT_FORMATS
from lsplm_spark.engines.interface import Files, Scan
from lsplm_spark.engines.spark.catalog import SparkCatalog
from lsplm_spark.engines.spark.cluster import planned_tasks
from lsplm_spark.engines.spark.hadoop import locate
from lsplm_spark.engines.spark.memory_limits import demands_of
from lsplm_spark.engines.spark.table import SparkTable
from lsplm_spark.engines.spark.text_files import read_text
from lsplm_spark.engines.spark.typed_files import read_typed
from lsplm_spark.errors import InputError, first_line
from lsplm_spark.location import Location

_ROWS_A_TASK = 250_000


@dataclass(frozen=True)
class SparkEngine:
    spark: SparkSession
    name = "spark"

    @property
    def time_zone(self) -> str:
        """Java has names for zones that Arrow lacks, such as GMT+8."""
        jvm: Any = self.spark.sparkContext._jvm
        zones = jvm.java.time.ZoneId
        zone = zones.of(self.spark.conf.get("spark.sql.session.timeZone"), zones.SHORT_IDS).normalized().getId()
        return "UTC" if zone == "Z" else zone

    @property
    def catalog(self) -> SparkCatalog:
        return SparkCatalog(self, self.spark)

    def locate(self, address: str) -> Location:
        return locate(self.spark, address)

    def scan(self, files: Files, cleanup: ExitStack | None) -> Scan:
        options = files.reading.reader_options | ({"basepath": files.base} if files.base else {})
        try:
            if files.format in TEXT_FORMATS:
                text = read_text(self.spark, files, options, cleanup)
                return Scan(SparkTable(self, text.frame), text.lines, text.malformed)
            return Scan(SparkTable(self, self._read_typed(files, options)))
        except (AnalysisException, IllegalArgumentException) as error:
            remedy = "Check data.format and data.options."
            raise InputError(f"{files.address} cannot be read: {first_line(error)} {remedy}") from None

    def share(self, value: Any) -> Broadcast:
        return self.spark.sparkContext.broadcast(value)

    def task_reports(self) -> "_Accumulated":
        return _Accumulated(self.spark.sparkContext)

    def shuffle_tasks(self, rows: int) -> int:
        """A number of our own. Spark's follows the size of compressed blocks, which follows the order of arrival."""
        return max(self.spark.sparkContext.defaultParallelism, rows // _ROWS_A_TASK)

    def training_partitions(self, rows: int) -> int:
        context = self.spark.sparkContext
        return planned_tasks(context.getConf(), context.defaultParallelism, rows)

    def require_memory(self, plan: memory.MemoryPlan) -> None:
        memory.require(plan, demands_of(self.spark.sparkContext, plan))

    def _read_typed(self, files: Files, options: dict[str, str]) -> DataFrame:
        try:
            if files.format == "libsvm":  # each file would otherwise get the size of its own highest index
                return self.spark.read.load(files.paths, "libsvm", **{"numfeatures": str(2**31 - 1)} | options)
            return read_typed(self.spark, files.paths, files.format, options)
        except Py4JJavaError as error:
            raise not_readable(files.address, files.format, first_line(error)) from None


def table_of(frame: DataFrame) -> SparkTable:
    return SparkTable(SparkEngine(frame.sparkSession), frame)


class _LatestByPartition(AccumulatorParam):
    def zero(self, _: dict) -> dict:
        return {}

    def addInPlace(self, earlier: dict, later: dict) -> dict:
        return earlier | later


class _Accumulated:
    def __init__(self, context: SparkContext) -> None:
        self._reports = context.accumulator({}, _LatestByPartition())

    def put(self, place: int, report: Any) -> None:
        self._reports.add({place: report})

    def in_order(self) -> list[Any]:
        return [report for _, report in sorted(self._reports.value.items())]
