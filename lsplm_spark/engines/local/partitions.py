"""Python objects in partitions that threads compute. Each method is described in `engines/interface.py`."""

from collections.abc import Callable, Iterable, Mapping, Sequence
from contextlib import ExitStack
from dataclasses import dataclass, replace
from functools import cached_property, partial
from typing import Any

from lsplm_spark.engines.interface import Parcel
from lsplm_spark.engines.local.scratch import Stored, store
from lsplm_spark.engines.local.threads import in_parallel

Task = Callable[[], Iterable[Any]]  # gives one partition's objects


@dataclass(frozen=True)
class LocalPartitions:
    tasks: Sequence[Task]

    @classmethod
    def of(cls, partitions: Iterable[Sequence[Stored]]) -> "LocalPartitions":
        return cls([partial(map, Stored.load, stored) for stored in partitions])

    @property
    def count(self) -> int:
        return len(self.tasks)

    def map(self, function: Callable[[int, Iterable[Any]], Iterable[Any]]) -> "LocalPartitions":
        def run(place: int) -> Iterable[Any]:
            return function(place, self.tasks[place]())

        return LocalPartitions([partial(run, place) for place in range(self.count)])

    def shuffled(self, count: int, cleanup: ExitStack | None = None) -> "LocalPartitions":
        sources = store(self.tasks)
        return _by_target((pair for pairs in sources for pair in pairs), count)

    def kept(self, cleanup: ExitStack | None = None, hot: bool = False) -> "LocalPartitions":
        stored = [[each for _, each in pairs] for pairs in store(self.map(lambda _, own: enumerate(own)).tasks)]
        if not hot:
            return LocalPartitions.of(stored)
        return LocalPartitions([[each.load() for each in partition].copy for partition in stored])

    def collect(self) -> list[Any]:
        return [each for objects in in_parallel(lambda task: list(task()), self.tasks) for each in objects]

    def __add__(self, later: "LocalPartitions") -> "LocalPartitions":
        return LocalPartitions([*self.tasks, *later.tasks])


@dataclass(frozen=True)
class LocalParcels:
    """They are computed once, when they are first read."""

    tasks: Sequence[Callable[[int], Iterable[Parcel]]]  # each takes its partition's number
    targets: Mapping[int, int]

    def unpack(self, kind: int, cleanup: ExitStack | None = None) -> LocalPartitions:
        sources = [[(target, each) for (own, target), each in pairs if own == kind] for pairs in self._stored]
        if kind in self.targets:
            return _by_target((pair for pairs in sources for pair in pairs), self.targets[kind])
        return LocalPartitions.of([each for _, each in pairs] for pairs in sources)

    def collect(self, kind: int) -> list[Any]:
        return self.unpack(kind).collect()

    def kept(self, cleanup: ExitStack) -> "LocalParcels":
        return self

    def __add__(self, later: "LocalParcels") -> "LocalParcels":
        return replace(self, tasks=[*self.tasks, *later.tasks])

    @cached_property
    def _stored(self) -> list[list[tuple[tuple[int, int], Stored]]]:
        def run(place: int) -> Iterable[tuple[tuple[int, int], Any]]:
            return (((kind, target), content) for kind, target, content in self.tasks[place](place))

        return store([partial(run, place) for place in range(len(self.tasks))])


def _by_target(pairs: Iterable[tuple[int, Stored]], count: int) -> LocalPartitions:
    partitions: list[list[Stored]] = [[] for _ in range(count)]
    for target, stored in sorted(pairs, key=lambda pair: pair[0]):
        partitions[target % count].append(stored)
    return LocalPartitions.of(partitions)
