"""The live pointer. Moving it means creating the next number: of two rivals one succeeds, and one looks again."""

import json
import re
from dataclasses import dataclass, field
from typing import Any

from lsplm_spark.errors import InputError
from lsplm_spark.location import Location

_FILE, _VERSION = re.compile(r"[0-9]{8}\.json"), re.compile(r"[^/.][^/]*")


@dataclass(frozen=True)
class Pointer:
    number: int = 0
    history: list[str] = field(default_factory=list)  # the versions that were live, ending with the present one
    # Versions that are being deleted. Saying so here first is what keeps one from going live at the same moment.
    retired: list[str] = field(default_factory=list)

    @classmethod
    def read(cls, folder: Location) -> "Pointer":
        name = max(filter(_FILE.fullmatch, folder.names()), default=None)
        if name is None:
            return cls()
        try:
            saved = json.loads((folder / name).read())
            history = saved["earlier"] + [saved["version"]]
            retired = saved.get("retired", [])
            if not all(map(_VERSION.fullmatch, history + retired)):
                raise ValueError(name)
        except (ValueError, KeyError, TypeError, IsADirectoryError):
            raise InputError(f"{folder / name} is damaged. Delete it, and the pointer before it holds again.") from None
        return cls(int(name.removesuffix(".json")), history, retired)

    @property
    def live(self) -> str | None:
        return self.history[-1] if self.history else None

    @property
    def file_name(self) -> str:
        return f"{self.number:08d}.json"

    def to_json(self) -> dict[str, Any]:
        return {"version": self.live, "earlier": self.history[:-1], "retired": self.retired}
