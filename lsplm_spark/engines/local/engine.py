"""The engine that runs in this process."""

import re
from contextlib import ExitStack
from functools import partial
from pathlib import Path
from typing import Any

import pyarrow as pa

from lsplm_spark.config.data import Reading
from lsplm_spark.engines import memory
from lsplm_spark.engines.files.formats import DELIMITED
from lsplm_spark.engines.interface import Catalog, Files, Held, Scan
from lsplm_spark.engines.local import csv_lines
from lsplm_spark.engines.local.csv_files import read_csv
from lsplm_spark.engines.local.fragments import BATCH_ROWS, Fragment
from lsplm_spark.engines.local.listing import Listing, local_path
from lsplm_spark.engines.local.parquet_files import read_parquet
from lsplm_spark.engines.local.table import LocalTable
from lsplm_spark.engines.local.threads import cores
from lsplm_spark.errors import InputError
from lsplm_spark.location import LocalLocation

FORMATS = {"parquet", *DELIMITED}
_OPTIONS = {*csv_lines.OPTIONS, "mergeschema"}
# The model depends on how the rows are cut, so that follows their number and not the machine.
_SORTED_ROWS, _TRAINING_ROWS = 100_000, 1_000_000
_MOST_PARTITIONS = 16


class LocalEngine:
    name = "local"
    time_zone = "UTC"

    @property
    def catalog(self) -> Catalog:
        raise InputError("Tables and queries need Spark. Pass --engine spark.")

    def locate(self, address: str) -> LocalLocation:
        return LocalLocation(Path(local_path(address)))

    def scan(self, files: Files, cleanup: ExitStack | None) -> Scan:
        listing = Listing.of(files)
        if files.format not in DELIMITED:
            return Scan(LocalTable(self, *listing.with_partition_columns(*read_parquet(listing.files))))
        text = read_csv(files, listing.files)
        table = LocalTable(self, *listing.with_partition_columns(text.schema, text.fragments))
        return Scan(table, sum(fragment.rows for fragment in text.fragments), text.malformed)

    def table_of(self, rows: pa.Table) -> LocalTable:
        batches = rows.to_batches(BATCH_ROWS)
        return LocalTable(self, rows.schema, [Fragment.of(partial(iter, [batch]), len(batch)) for batch in batches])

    def share(self, value: Any) -> Held:
        return Held(value)

    def shuffle_tasks(self, rows: int) -> int:
        return max(2, rows // _SORTED_ROWS)

    def training_partitions(self, rows: int) -> int:
        return min(max(2, rows // _TRAINING_ROWS), _MOST_PARTITIONS)

    def require_memory(self, plan: memory.MemoryPlan) -> None:
        memory.require(plan, [memory.on_this_machine(plan, cores())])


def is_local_path(address: str) -> bool:
    return not re.match(r"[A-Za-z][\w+.-]*:/", address) or bool(re.match(r"file:(//)?/(?!/)", address))


def unknown_options(reading: Reading) -> list[str]:
    """Those of the reader's options that only Spark has."""
    unknown = [key for key in reading.options if key.lower() not in _OPTIONS]
    return unknown + ["quote"] * (not reading.reader_options.get("quote", "").isascii())
