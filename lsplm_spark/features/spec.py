"""The features that a user asks for."""

from collections import Counter
from collections.abc import Iterator

from pydantic import Field, model_validator

from lsplm_spark.core.layout import Role
from lsplm_spark.core.settings import Section
from lsplm_spark.errors import suggest

MAX_FEATURES = 50_000_000


class FeatureSpec(Section):
    """The `[features]` section of a configuration. docs/configuration.md explains each key."""

    common: list[str] = Field(default_factory=list)
    own: list[str] = Field(default_factory=list)
    binned: list[str] = Field(default_factory=list)
    continuous: list[str] = Field(default_factory=list)
    bins: int = Field(default=16, ge=2, le=256)
    split: dict[str, str] = Field(default_factory=dict)
    crosses: list[list[str]] = Field(default_factory=list)
    overlaps: list[tuple[str, str]] = Field(default_factory=list)
    gate_only: list[str] = Field(default_factory=list)
    experts_only: list[str] = Field(default_factory=list)
    position: list[str] = Field(default_factory=list)
    min_count: int = Field(default=1, ge=1)
    max_features: int = Field(10_000_000, ge=1, le=MAX_FEATURES)
    keep_names: bool = True

    @property
    def inputs(self) -> list[str]:
        return self.common + self.own

    def role_of(self, name: str) -> Role:
        lists = {Role.GATE: self.gate_only, Role.EXPERTS: self.experts_only, Role.POSITION: self.position}
        return next((role for role, names in lists.items() if name in names), Role.BOTH)

    @model_validator(mode="after")
    def _is_consistent(self) -> "FeatureSpec":
        if problems := [*self._unlisted(), *self._conflicts(), *self._bad_combinations()]:
            raise ValueError(" ".join(problems))
        return self

    def _unlisted(self) -> Iterator[str]:
        if not self.inputs:
            yield "No columns are listed. Name some under common or own."
            return
        for key in ("binned", "continuous", "split", "gate_only", "experts_only", "position", "crosses", "overlaps"):
            for entry in getattr(self, key):
                for name in [entry] if isinstance(entry, str) else entry:
                    if name not in self.inputs:
                        yield f'{key} lists "{name}", which neither common nor own does. {suggest(name, self.inputs)}'

    def _conflicts(self) -> Iterator[str]:
        for keys in (("common", "own"), ("binned", "continuous", "split"), ("gate_only", "experts_only", "position")):
            for name, count in Counter(name.lower() for key in keys for name in getattr(self, key)).items():
                if count > 1:
                    yield f'"{name}" is listed {count} times under {", ".join(keys)}. List it once.'

    def _bad_combinations(self) -> Iterator[str]:
        if "" in self.split.values():
            yield 'split has an empty separator. Give one, such as "|".'
        for names in self.crosses:
            if len(set(names)) != len(names) or len(names) < 2:
                yield f"The cross {names} needs two or more different columns."
        for name in {name for names in [*self.crosses, *self.overlaps] for name in names}:
            if name in self.continuous or name in self.position:
                yield f'"{name}" is continuous or a position, so no cross or overlap can use it. Remove one of them.'
        for first, second in self.overlaps:
            if first not in self.common or second not in self.own:
                yield f'The overlap ["{first}", "{second}"] must name a common column, then an own column.'
