"""The model store: immutable versions, and a pointer to the live one.

    versions/<version>/    a model with its report; it appears whole, by one rename
    live/<number>.json     the pointer is the highest number; a file here is never replaced
    staging/               what is being written or deleted

Moving the pointer means creating the next number. Of two rivals one succeeds, and the other looks again.
"""

import json
import secrets
from collections.abc import Callable
from dataclasses import dataclass
from datetime import UTC, datetime, timedelta
from typing import Any

from lsplm_spark.errors import InputError, suggest
from lsplm_spark.model.artifact import MANIFEST, Artifact, read_manifest
from lsplm_spark.model.location import Location
from lsplm_spark.model.training import TrainingRecord

RESULT = "result.json"
_REMEMBERED = 100  # live versions that a rollback can go back through
_ABANDONED_AFTER = timedelta(days=1)


@dataclass(frozen=True)
class Store:
    root: Location

    def folder(self, version: str) -> Location:
        return self.root / "versions" / version

    def versions(self) -> list[str]:
        """Oldest first."""
        return [name for name in (self.root / "versions").names() if (self.folder(name) / MANIFEST).exists()]

    def live(self) -> str | None:
        return next(reversed(self._pointer()[1]), None)

    def training_of(self, version: str) -> TrainingRecord:
        return TrainingRecord.from_json(read_manifest(self.folder(version))["training"])

    def add(self, model: Artifact, files: dict[str, bytes]) -> str:
        """Store a new version, which is not yet live."""
        version = new_name()
        staged = self.root / "staging" / version
        try:
            for name, content in files.items():
                (staged / name).write(content)
            model.save(staged)
            if not staged.move(self.folder(version)):
                raise OSError(f"{self.folder(version)} exists already")
        finally:
            staged.delete()
        return version

    def promote(self, version: str, may_replace: Callable[[str], bool] = lambda live: True) -> bool:
        """Make a version live, unless `may_replace` says no to the version that is live at that moment."""

        def push(history: list[str]) -> list[str] | None:
            if history and not may_replace(history[-1]):
                return None
            return [*(name for name in history if name != version), version][-_REMEMBERED:]

        self._check(version)
        return self._move_pointer(push)

    def rollback(self, version: str | None = None) -> None:
        """Go back to the version that was live before, or to a named one that was."""

        def pop(history: list[str]) -> list[str]:
            earlier = [name for name in history[:-1] if name in set(self.versions())]
            if not earlier:
                raise InputError(f"{self.root} has no version that was live before. Use `lsplm models promote`.")
            if version is not None and version not in earlier:
                raise InputError(f"{version} was not live before the present version. Use `lsplm models promote`.")
            self._check(version or earlier[-1])
            return earlier[: earlier.index(version or earlier[-1]) + 1]

        self._move_pointer(pop)

    def prune(self, keep: int | None) -> None:
        """Remove all but the newest `keep` versions, the live one and the one before it, and what dead runs left."""
        abandoned = stamp(_ABANDONED_AFTER)
        for version in self.versions()[:-keep] if keep else []:
            finished = version < abandoned or (self.folder(version) / RESULT).exists()  # else it may yet go live
            if finished and version not in self._pointer()[1][-2:]:
                doomed = self.root / "staging" / new_name()
                self.folder(version).move(doomed)
                doomed.delete()
        for name in (self.root / "staging").names():
            if name < abandoned:
                (self.root / "staging" / name).delete()

    def put(self, file: Location, content: bytes | memoryview) -> bool:
        """Create a file in one step, so that no reader sees a part of it. False if it exists."""
        staged = self.root / "staging" / new_name()
        try:
            staged.write(content)
            return staged.move(file)
        finally:
            staged.delete()

    def _check(self, version: str) -> None:
        if version not in self.versions():
            raise InputError(f'{self.root} has no version "{version}". {suggest(version, self.versions())}')
        Artifact.load(self.folder(version))

    def _pointer(self) -> tuple[int, list[str]]:
        """The pointer's number, and the versions that were live, ending with the present one."""
        stems = [name.removesuffix(".json") for name in (self.root / "live").names()]
        number = max((int(stem) for stem in stems if stem.isdigit()), default=0)
        if not number:
            return 0, []
        file = self._pointer_file(number)
        try:
            pointer = json.loads(file.read())
            return number, [*pointer["earlier"], pointer["version"]]
        except (ValueError, KeyError, TypeError):
            raise InputError(f"{file} is damaged. Delete it, and the pointer before it holds again.") from None

    def _pointer_file(self, number: int) -> Location:
        return self.root / "live" / f"{number:08d}.json"

    def _move_pointer(self, change: Callable[[list[str]], list[str] | None]) -> bool:
        while True:
            number, history = self._pointer()
            changed = change(history)
            if changed is None:
                return False
            if self.put(self._pointer_file(number + 1), as_json({"version": changed[-1], "earlier": changed[:-1]})):
                return True


def find_model(location: Location) -> Location:
    """The folder of a model, given that folder or a store."""
    if (location / MANIFEST).exists():
        return location
    if (live := Store(location).live()) is None:
        cause = "holds no live model" if location.exists() else "does not exist"
        raise InputError(f"{location} {cause}. Name a model store, or one version's folder.")
    return Store(location).folder(live)


def as_json(content: Any) -> bytes:
    return json.dumps(content, indent=1, allow_nan=False).encode()


def stamp(ago: timedelta = timedelta()) -> str:
    """A time in UTC, in a form that sorts with the names that begin with one."""
    return (datetime.now(UTC) - ago).strftime("%Y%m%dT%H%M%S.%f")[:-3]


def new_name() -> str:
    return f"{stamp()}-{secrets.token_hex(3)}"
