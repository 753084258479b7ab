"""The settings of one training run, under the same rules wherever they come from."""

from typing import Annotated, Any

from pydantic import BaseModel, ConfigDict, Field, ValidationError

from lsplm_spark.core.layout import MAX_REGIONS, Layout
from lsplm_spark.errors import InputError

Strength = Annotated[float, Field(ge=0)]


class Section(BaseModel):
    """Named values that are checked together. An unknown name is an error."""

    model_config = ConfigDict(extra="forbid", frozen=True, allow_inf_nan=False)

    @classmethod
    def checked(cls, **values: Any) -> Any:
        """Build from Python arguments, with an error that a user can read."""
        try:
            return cls(**values)
        except ValidationError as error:
            raise InputError("\n".join(describe(problem) for problem in error.errors())) from None


def describe(problem: Any) -> str:
    """One of pydantic's findings as a line of text."""
    place = ".".join(str(part) for part in problem["loc"])
    if problem["type"] == "value_error":
        return f"{place}: {problem['ctx']['error']}".removeprefix(": ")
    if problem["type"] == "missing":
        return f"{place} is missing. Add it."
    return f"{place}: {problem['msg']}, not {problem['input']!r}."


class Settings(Section):
    """The `[model]` section of a configuration. docs/configuration.md explains each key."""

    regions: int = Field(default=12, ge=1, le=MAX_REGIONS)
    l1: Strength = 1.0
    l21: Strength = 1.0
    l2: Strength = 0.0
    shared: bool = False
    shared_l1: Strength = 0.0
    shared_l2: Strength = 10.0
    max_iter: int = Field(default=200, ge=1)
    max_minutes: float | None = Field(default=None, gt=0)
    patience: int = Field(default=15, ge=1)
    tolerance: Strength = 1e-4
    seed: int = Field(default=0, ge=0, lt=2**63)

    def layout(self, position: bool = False) -> Layout:
        return Layout(self.regions, self.shared and self.regions > 1, position)

    @property
    def screening_mass(self) -> float:
        """A feature whose total weighted |value| is below this is zero at every stationary point."""
        if self.regions == 1:
            return self.l1 + self.l21
        mass = self.l1 + self.l21 / 3**0.5
        return min(mass, self.shared_l1) if self.shared else mass
