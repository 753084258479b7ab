"""The live model, as a new run's starting point and as the model to beat."""

import logging
from dataclasses import dataclass
from typing import Any

from lsplm_spark.core.settings import Settings
from lsplm_spark.core.start import Parent
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.scales import have_same_plan
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.examination import Rival
from lsplm_spark.model.seen import Seen
from lsplm_spark.model.store import Store
from lsplm_spark.model.training import RunRecord
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.split import Split
from lsplm_spark.workflows.parts.remembered import is_same_source

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Live:
    version: str
    model: Artifact
    run: RunRecord
    seen: Seen | None  # None if that file is damaged

    @property
    def data(self) -> Data:
        """Its `[data]` section, with defaults for what the record lacks."""
        section: dict[str, Any] = {"train": "", "label": ""} | self.run.section("data", Data.model_fields)
        return Data.model_construct(**section)

    def obstacle_to_warm_start(self, planned: Encoder, bins: int, settings: Settings) -> str | None:
        if self.run.configuration.get("features", {}).get("bins") != bins:
            return "features.bins changed"
        if not have_same_plan(self.model.encoder, planned):
            changed = sorted(set(planned.by_name) ^ set(self.model.encoder.by_name))
            return f"the features changed ({', '.join(changed) or 'in type or role'})"
        if settings.automatic:  # which adds a shared term, and may have published logistic regression
            return None if self.model.training.settings.get("regions") == settings.regions else "model.regions changed"
        if self.model.layout != settings.layout(planned.has_position):
            return "model.regions or model.shared changed"
        return None

    def as_parent(self) -> Parent:
        model, names = self.model, list(self.model.encoder.by_name)
        own, baseline = model.training.penalties, model.training.baseline_penalties or model.training.penalties
        strengths = (penalties.as_start(names) if penalties else None for penalties in (own, baseline))
        return Parent(model.layout, model.ids, model.weights, self.run.gate_shares, *strengths)

    def is_older(self, split: Split) -> bool:
        return bool(self.run.last_day and split.last_day and self.run.last_day < split.last_day)

    def as_rival(self, split: Split) -> Rival:
        before, data, below = self.data, split.data, split.promotion_below
        if data.validation or not self.is_older(split):
            has_same_validation = is_same_source(before.validation, data.validation)
            if has_same_validation and before.session == data.session:
                below = min(below, self.run.promotion_below)
            elif is_same_source(before.train, data.train) or has_same_validation:
                below = 0.0
        return Rival(self.model, self.seen or Seen(self.model.ids), below, self.is_older(split))


def load_live(store: Store, version: str | None) -> Live | None:
    """A damaged live model does not stop the training, but the promotion check will refuse to replace it."""
    if version is None:
        return None
    try:
        model, seen = Artifact.load(store.folder(version)), None
    except InputError as error:
        log.warning("The live model is damaged, and this run goes on without it: %s", error)
        return None
    try:
        seen = Seen.read(store.folder(version))
    except InputError as error:
        log.warning("%s Unseen values are not checked in this run.", error)
    return Live(version, model, model.training.run, seen) if model.training.run else None


def is_newer(store: Store, version: str, last_day: str | None) -> bool:
    """Whether a version was trained on days after `last_day`."""
    try:
        theirs = store.training_of(version).last_day
    except InputError:
        return False
    return bool(theirs and last_day and theirs > last_day)
