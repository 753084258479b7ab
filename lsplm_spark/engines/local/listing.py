"""The files under some paths, and the columns that the names of their folders give, as Spark finds them."""

import glob
import os
import re
from collections.abc import Iterator, Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from functools import partial
from pathlib import Path

import pyarrow as pa

from lsplm_spark.engines.files.faults import no_rows
from lsplm_spark.engines.files.formats import partition_values_in, visible
from lsplm_spark.engines.interface import Files
from lsplm_spark.engines.local.fragments import Columns, Fragment
from lsplm_spark.location import LocalLocation

_SPELLINGS = {
    pa.int32(): r"-?\d+",
    pa.int64(): r"-?\d+",
    pa.date32(): r"\d{4}-\d\d-\d\d",
    pa.float64(): r"-?\d{1,15}(\.\d+)?",
}


@dataclass(frozen=True)
class Listing:
    partition_values: dict[str, dict[str, str | None]]  # by file

    @classmethod
    def of(cls, source: Files) -> "Listing":
        found, names = {}, dict[str, str]()  # a column keeps the letter case that it first has
        for path in map(local_path, source.paths):
            for root in map(Path, [path] if Path(path).exists() else _matches(path)):
                for file in _files_in(root):
                    folders = file.parent.relative_to(source.base or root) if root.is_dir() else ""
                    values = partition_values_in(str(folders)).items()
                    found[str(file)] = {names.setdefault(name.lower(), name): value for name, value in values}
        if not found:
            raise no_rows(source.address)
        return cls(found)

    @property
    def files(self) -> list[str]:
        return list(self.partition_values)

    def with_partition_columns(
        self, schema: pa.Schema, fragments: Sequence[Fragment]
    ) -> tuple[pa.Schema, list[Fragment]]:
        """They come last, in the place of any column that the files hold under the same name."""
        names = dict.fromkeys(name for values in self.partition_values.values() for name in values)
        fields = [pa.field(name, self._type_of(name)) for name in names]
        stored = [place for place, name in enumerate(schema.names) if name.lower() not in map(str.lower, names)]

        def read(fragment: Fragment, wanted: Sequence[int]) -> Iterator[Columns]:
            texts = self.partition_values[fragment.files[0]]
            values = [pa.scalar(texts.get(field.name), pa.string()).cast(field.type) for field in fields]
            from_file = [stored[at] for at in wanted if at < len(stored)]
            for columns in fragment.read(from_file):
                own = iter(columns)
                rows = len(columns[-1])
                yield [next(own) if at < len(stored) else pa.repeat(values[at - len(stored)], rows) for at in wanted]

        extended = [
            replace(each, read=partial(read, each), partition_values=self.partition_values[each.files[0]])
            for each in fragments
        ]
        return pa.schema([*map(schema.field, stored), *fields]), extended

    def _type_of(self, name: str) -> pa.DataType:
        texts = {text for values in self.partition_values.values() if (text := values.get(name))}
        for kind, pattern in _SPELLINGS.items():
            if all(re.fullmatch(pattern, text) for text in texts):
                with suppress(pa.ArrowInvalid):  # too large a number, or an impossible date
                    return pa.array(texts, pa.string()).cast(kind).type
        return pa.string()


def local_path(address: str) -> str:
    return os.path.abspath(re.sub(r"^file:(//)?(?=/)", "", address))


def _matches(pattern: str) -> list[str]:
    """As Hadoop reads a pattern, which may have `{a,b}` and `[^a]` too."""
    if choice := re.search(r"\{([^{}]*)\}", pattern):
        before = pattern[: choice.start()]
        after = pattern[choice.end() :]
        return sorted({path for each in choice[1].split(",") for path in _matches(before + each + after)})
    return sorted(path for path in glob.glob(pattern.replace("[^", "[!")) if not Path(path).name.startswith("_"))


def _files_in(path: Path) -> Iterator[Path]:
    """A folder inside another holds data only if its name gives a column's value."""
    if not path.is_dir():
        yield path
    for name in visible(LocalLocation(path)):
        if "=" in name or not (path / name).is_dir():
            yield from _files_in(path / name)
