"""Writing scores so that a failure leaves the earlier ones, and one day never touches another.

A command calls `check_target` before it starts to work. It then computes all scores with `staged`, judges them, and
only then writes them.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass

from pyspark import StorageLevel
from pyspark.sql import DataFrame, SparkSession

from lsplm_spark.errors import InputError
from lsplm_spark.spark.hadoop import locate
from lsplm_spark.spark.tables.days import DayRange, each_day
from lsplm_spark.spark.tables.sources import query_of, table_name
from lsplm_spark.spark.targets.path import write_path
from lsplm_spark.spark.targets.path_mark import is_one_file, require_own_path
from lsplm_spark.spark.targets.table import write_table
from lsplm_spark.spark.targets.table_mark import require_own_table
from lsplm_spark.spark.targets.table_shape import require_fit


@dataclass(frozen=True)
class Staged:
    """Scores that have been computed, and that their target can hold."""

    scores: DataFrame
    rows: int
    address: str
    day: DayRange | None

    def write(self, version: str) -> int:
        """Replace the target, or with a day that one partition of it, and note the model's `version` there.

        The result counts the cells that were kept from being formulas.
        """
        spark = self.scores.sparkSession
        check_target(spark, self.address, self.day)  # the work may have taken hours
        if name := table_name(self.address):
            write_table(self.scores, self.rows, name, self.day, version)
            return 0
        return write_path(self.scores, locate(spark, self.address).real, self.day, version)


def written_apart(address: str, window: DayRange | None) -> list[DayRange | None]:
    """Each day has a partition, except in a CSV or JSON file."""
    if not table_name(address) and is_one_file(address.rpartition("/")[2]):
        return [window]
    return each_day(window)


def check_target(spark: SparkSession, address: str, window: DayRange | None) -> None:
    """Refuse a target that is neither empty nor ours."""
    if query_of(address) is not None:
        raise InputError("A query cannot be written to. Name a path, or table:db.name.")
    for day in written_apart(address, window):
        if name := table_name(address):
            require_own_table(spark, name, day)
        else:
            require_own_path(locate(spark, address).real, day)


@contextmanager
def staged(scores: DataFrame, address: str, day: DayRange | None) -> Iterator[Staged]:
    """The scores stay on the executors' disks while the context lasts."""
    try:
        rows = scores.persist(StorageLevel.DISK_ONLY).count()
        if not rows:
            raise InputError(f"The input gives no rows to write, so {address} is left as it was. Load the data first.")
        if name := table_name(address):
            require_fit(scores, name, day)
        yield Staged(scores, rows, address, day)
    finally:
        scores.unpersist()
