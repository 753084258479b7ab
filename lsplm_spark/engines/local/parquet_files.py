"""Reading Parquet files, whose types may differ from day to day, as a data frame library writes them."""

from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from dataclasses import dataclass
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq

from lsplm_spark.engines.files.faults import not_readable
from lsplm_spark.engines.local.column_types import as_type, common_type, in_usual_type
from lsplm_spark.engines.local.fragments import BATCH_ROWS, Columns, Fragment
from lsplm_spark.engines.local.threads import in_parallel
from lsplm_spark.errors import InputError, first_line

_READ_BYTES = 2**20  # of a column at a time, however large its row group


@dataclass(frozen=True)
class _File:
    path: str
    groups: list[int]  # the rows of each row group
    fields: dict[str, pa.Field]  # by name in lower case

    @classmethod
    def open(cls, path: str) -> "_File":
        with _opened(path) as file:
            groups = [file.metadata.row_group(group).num_rows for group in range(file.num_row_groups)]
            fields = {field.name.lower(): field.with_type(_usual(field.type)) for field in file.schema_arrow}
            if len(fields) < len(file.schema_arrow):
                raise InputError(f"{path} has two columns whose names differ only in letter case. Rename one.")
        return cls(path, groups, fields)

    def batches(self, keys: Sequence[str], groups: Sequence[int] | None = None) -> Iterator[Columns]:
        """A column that the file lacks is null."""
        names = {key: self.fields[key].name for key in keys if key in self.fields}
        with _opened(self.path) as file:
            for batch in file.iter_batches(BATCH_ROWS, groups, list(names.values()), use_threads=False):
                nulls = pa.nulls(len(batch))
                yield [in_usual_type(batch[names[key]]) if key in names else nulls for key in keys] or [nulls]

    def values(self, key: str) -> Iterator[pa.Array]:
        return (columns[0] for columns in self.batches([key]))


def read_parquet(paths: list[str]) -> tuple[pa.Schema, list[Fragment]]:
    """A fragment is a row group."""
    files = in_parallel(_File.open, paths)
    keys = list(dict.fromkeys(key for file in files for key in file.fields))
    fields = []
    unreadable = {}
    for place, key in enumerate(keys):
        holders = [file for file in files if key in file.fields]
        name = holders[0].fields[key].name
        types = {file.path: file.fields[key].type for file in holders}
        values: dict[str, Callable[[], Iterator[pa.Array]]] = {file.path: partial(file.values, key) for file in holders}
        try:
            fields.append(pa.field(name, common_type(name, types, values)))
        except InputError as error:
            fields.append(pa.field(name, pa.string()))
            unreadable[place] = error

    def read(file: _File, group: int, places: Sequence[int]) -> Iterator[Columns]:
        for place in unreadable.keys() & places:
            raise unreadable[place]
        types = [fields[place].type for place in places] or [pa.null()]
        for columns in file.batches([keys[place] for place in places], [group]):
            yield list(map(as_type, columns, types))

    fragments = [
        Fragment(partial(read, file, group), rows, [file.path])
        for file in files
        for group, rows in enumerate(file.groups)
    ]
    return pa.schema(fields), fragments


def _usual(kind: pa.DataType) -> pa.DataType:
    return in_usual_type(pa.nulls(0, kind)).type


@contextmanager
def _opened(path: str) -> Iterator[pq.ParquetFile]:
    try:
        with pq.ParquetFile(path, buffer_size=_READ_BYTES, coerce_int96_timestamp_unit="us") as file:
            yield file
    except (pa.ArrowException, OSError) as error:
        raise not_readable(path, "parquet", first_line(error)) from None
