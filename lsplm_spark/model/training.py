"""What a model remembers of its training. Scores do not depend on it."""

from dataclasses import asdict, dataclass, field
from typing import Any, Self


@dataclass(frozen=True)
class Metrics:
    """None where the rows do not define one."""

    rows: int = 0
    logloss: float | None = None
    auc: float | None = None
    predicted_over_observed: float | None = None
    gauc: float | None = None


@dataclass(frozen=True)
class RunRecord:
    """What a command adds. The fields with defaults need validation rows."""

    configuration: dict[str, Any]  # the TOML document, with every default filled in
    first_day: str | None
    last_day: str | None
    rows: int
    parent: str | None  # the version that it started from
    promotion_below: float  # the promotion check took the validation rows whose random draw is lower
    validation: Metrics = field(default_factory=Metrics)
    promotion: dict[str, Metrics] = field(default_factory=dict)  # of "candidate" and "live", on the check's rows
    gate_shares: list[float] = field(default_factory=list)
    missing: dict[str, float] = field(default_factory=dict)  # shares of each column's values
    unseen: dict[str, float] = field(default_factory=dict)


_SAVED_AS = {"promotion": "gate", "promotion_below": "gate_below"}  # the format's names for these


@dataclass(frozen=True)
class TrainingRecord:
    package_version: str
    settings: dict[str, Any]  # the `[model]` section
    run: RunRecord | None = None  # None for a model that an estimator made

    @property
    def last_day(self) -> str | None:
        return self.run.last_day if self.run else None

    def to_json(self) -> dict[str, Any]:
        facts = asdict(self)
        run = facts.pop("run") or {}
        return facts | {_SAVED_AS.get(name, name): value for name, value in run.items()}

    @classmethod
    def from_json(cls, saved: dict[str, Any]) -> Self:
        if "configuration" not in saved:
            return cls(saved["package_version"], saved["settings"])
        run = {name: saved[key] for name in RunRecord.__annotations__ if (key := _SAVED_AS.get(name, name)) in saved}
        run["validation"] = Metrics(**run.get("validation", {}))
        run["promotion"] = {name: Metrics(**metrics) for name, metrics in run.get("promotion", {}).items()}
        return cls(saved["package_version"], saved["settings"], RunRecord(**run))
