"""The configuration file. docs/configuration.md explains each key."""

import os
import tomllib
from collections.abc import Sequence
from pathlib import Path
from typing import Annotated, Any, TypeVar

from pydantic import BeforeValidator, Field, ValidationError, model_validator

from lsplm_spark.config.data import Data, Name
from lsplm_spark.core.settings import Section, Settings, describe
from lsplm_spark.errors import InputError, suggest
from lsplm_spark.features.spec import FeatureSpec

Checked = TypeVar("Checked", bound=Section)


def flattened(table: Any, prefix: str = "") -> Any:
    """TOML reads an unquoted `spark.driver.memory` as nested tables."""
    if not isinstance(table, dict):
        return table
    flat: dict[str, Any] = {}
    for key, value in table.items():
        flat |= flattened(value, f"{prefix}{key}.") if isinstance(value, dict) else {prefix + key: value}
    return flat


class Training(Section):
    warm_start: bool | None = None
    baseline: bool = True
    checkpoint_seconds: float = Field(default=300, ge=0)
    partitions: int | None = Field(default=None, ge=1, le=100_000)


class Promotion(Section):
    logloss_margin: float = Field(default=0.003, ge=0)
    min_rows: int = Field(default=100, ge=0)
    min_volume: float = Field(default=0.25, ge=0)
    click_rate_factor: float = Field(default=1.3, ge=1)
    max_gain: float = Field(default=0.75, gt=0, le=1)


class Tune(Section):
    trials: int = Field(default=40, ge=1)
    minutes: float = Field(default=12, gt=0)


class OutputSettings(Section):
    models: Name = "models"
    keep_versions: int | None = Field(default=None, ge=1)


class Tracking(Section):
    experiment: Name | None = None
    uri: Name | None = None

    @model_validator(mode="after")
    def _is_consistent(self) -> "Tracking":
        if self.uri and not self.experiment:
            raise ValueError("uri is set without experiment. Name the experiment to log to.")
        return self


class SparkSettings(Section):
    spark: Annotated[dict[str, str | bool | int | float], BeforeValidator(flattened)] = Field(default_factory=dict)


class Config(SparkSettings):
    data: Data
    features: FeatureSpec
    model: Settings = Settings()
    training: Training = Training()
    gate: Promotion = Promotion()
    tune: Tune = Tune()
    output: OutputSettings = OutputSettings()
    mlflow: Tracking = Tracking()


def load_config(path: str, overrides: Sequence[str] = ()) -> Config:
    return validated(Config, with_overrides(read_toml(path), overrides), path)


def read_toml(path: str) -> dict[str, Any]:
    # YARN puts what `--files` ships into the container's working directory.
    file = Path(Path(path).name if "CONTAINER_ID" in os.environ and Path(Path(path).name).exists() else path)
    try:
        return tomllib.loads(file.read_text(encoding="utf-8-sig"))
    except OSError as error:
        raise InputError(f"{path} cannot be read: {error.strerror}. Check the path of the configuration.") from None
    except UnicodeDecodeError:
        raise InputError(f"{path} is not UTF-8 text. Save it as UTF-8.") from None
    except tomllib.TOMLDecodeError as error:
        raise InputError(
            f"{path} is not valid TOML: {error}. Text needs straight quotes, and numbers a point."
        ) from None


def with_overrides(document: dict[str, Any], overrides: Sequence[str]) -> dict[str, Any]:
    """Apply each `section.key=value`. A value is TOML where it parses as that, and plain text otherwise."""
    for override in overrides:
        place, equals, text = override.partition("=")
        *sections, key = place.strip().split(".")
        table = document
        for section in sections:
            table = table.setdefault(section, {}) if isinstance(table, dict) else table
        if not (equals and sections and isinstance(table, dict)):
            raise InputError(f"--set {override} is not of the form section.key=value, such as model.l1=0.5.")
        try:
            table[key] = tomllib.loads(f"value = {text}")["value"]
        except tomllib.TOMLDecodeError:
            table[key] = text
    return document


def validated(kind: type[Checked], document: dict[str, Any], origin: str) -> Checked:
    """All errors at once, each with its place."""
    try:
        return kind.model_validate(document)
    except ValidationError as error:
        raise InputError("\n".join(f"{origin}: {_explain(kind, problem)}" for problem in error.errors())) from None


def _explain(kind: Any, problem: Any) -> str:
    if problem["type"] != "extra_forbidden":
        return describe(problem)
    *sections, key = problem["loc"]
    for section in sections:
        kind = kind.model_fields[section].annotation
    return f"{'.'.join(problem['loc'])} is not a known key. {suggest(key.lower(), kind.model_fields)}"
