"""The features that a user asks for."""

from collections import Counter
from collections.abc import Iterator

from pydantic import Field, model_validator

from lsplm_spark.core.layout import Role
from lsplm_spark.core.settings import Section
from lsplm_spark.errors import suggest

MAX_FEATURES = 50_000_000


class FeatureSpec(Section):
    """The `[features]` section of a configuration. The Spark estimator takes its defaults and help from here."""

    common: list[str] = Field(default=[], description="columns that are the same in all rows of a session")
    own: list[str] = Field(default=[], description="columns that vary from row to row")
    binned: list[str] = Field(default=[], description="columns cut into quantile bins; floating-point ones always are")
    continuous: list[str] = Field(default=[], description="columns that enter as one standardised number")
    bins: int = Field(default=16, ge=2, le=256, description="the number of bins of a binned column")
    split: dict[str, str] = Field(
        default={}, description="text columns that hold several values, each with its separator"
    )
    crosses: list[list[str]] = Field(default=[], description="lists of columns whose values are combined")
    overlaps: list[tuple[str, str]] = Field(
        default=[], description="[common, own] pairs whose shared elements are counted"
    )
    gate_only: list[str] = Field(default=[], description="columns that feed only the gate")
    experts_only: list[str] = Field(default=[], description="columns that feed only the experts")
    position: list[str] = Field(default=[], description="columns that feed only the position's factor")
    min_count: int = Field(default=1, ge=1, description="features in fewer training rows than this are left out")
    max_features: int = Field(
        default=MAX_FEATURES, ge=1, le=MAX_FEATURES, description="only the most frequent features are kept"
    )
    keep_names: bool = Field(default=True, description="whether the model stores its features' readable names")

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
