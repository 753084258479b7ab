"""The `[data]` section of a configuration. docs/configuration.md explains each key."""

from typing import Annotated, Literal, Self

from pydantic import BeforeValidator, Field, model_validator

from lsplm_spark.core.settings import Section
from lsplm_spark.spark.tables.labels import Classes

Name = Annotated[str, Field(min_length=1)]
LabelValues = Annotated[
    list[str], BeforeValidator(lambda given: [str(value) for value in (given if isinstance(given, list) else [given])])
]


class Reading(Section):
    """The keys of `[data]` that say how files are read."""

    format: Literal["parquet", "orc", "csv", "tsv", "json", "libsvm"] | None = None
    options: dict[str, str | bool | int | float] = Field(default_factory=dict)
    columns: list[str] = Field(default_factory=list)
    skip_malformed: bool = False


class Data(Reading):
    train: Name
    validation: Name | None = None
    label: Name
    positive: LabelValues = Field(default_factory=list)
    negative: LabelValues = Field(default_factory=list)
    session: Name | None = None
    user: Name | None = None
    weight: Name | None = None
    ids: list[Name] = Field(default_factory=list)
    date: Name | None = None
    window_days: int = Field(default=7, ge=1, le=3660)
    max_missing_days: int = Field(default=0, ge=0)
    where: Name | None = None
    holdout: float = Field(default=0.1, ge=0, le=0.5)
    keep_negatives: float = Field(default=1.0, gt=0, le=1)

    @property
    def classes(self) -> Classes:
        return Classes(tuple(self.positive), tuple(self.negative))

    @model_validator(mode="after")
    def _is_consistent(self) -> Self:
        if self.negative and not self.positive:
            raise ValueError("negative is set without positive. Name the click's value too.")
        return self
