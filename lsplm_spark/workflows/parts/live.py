"""The live model, as a new run's starting point and as the model to beat."""

import io
import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lsplm_spark.core.census import Census
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.start import Parent
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.store import Store
from lsplm_spark.model.training import RunRecord
from lsplm_spark.spark.evaluate.assess import Rival
from lsplm_spark.spark.prepare.columns import have_same_plan
from lsplm_spark.spark.tables.split import Split
from lsplm_spark.workflows.parts.config import Config

log = logging.getLogger(__name__)

SEEN = "seen.parquet"  # the ids that a version's training could choose from


@dataclass(frozen=True)
class Live:
    version: str
    model: Artifact
    run: RunRecord
    seen: NDArray[np.int64]

    @property
    def config(self) -> Config:
        return Config.model_validate(self.run.configuration)

    def obstacle_to_warm_start(self, planned: Encoder, bins: int, settings: Settings) -> str | None:
        if self.config.features.bins != bins:
            return "features.bins changed"
        if not have_same_plan(self.model.encoder, planned):
            changed = sorted(set(planned.by_name) ^ set(self.model.encoder.by_name))
            return f"the features changed ({', '.join(changed) or 'in type or role'})"
        if settings.automatic:  # which adds a shared term, and may have published logistic regression
            return None if self.config.model.regions == settings.regions else "model.regions changed"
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
        before, data, below = self.config.data, split.data, split.promotion_below
        if data.validation or not self.is_older(split):
            if (before.validation, before.session) == (data.validation, data.session):
                below = min(below, self.run.promotion_below)
            elif before.train == data.train or before.validation == data.validation:
                below = 0.0
        return Rival(self.model, self.seen, below, self.is_older(split))


def load_live(store: Store) -> Live | None:
    """A damaged live model does not stop the run."""
    if (version := store.live()) is None:
        return None
    try:
        seen = pq.ParquetFile(pa.BufferReader((store.folder(version) / SEEN).read())).read()["id"].to_numpy()
        model = Artifact.load(store.folder(version))
    except (InputError, FileNotFoundError, pa.ArrowException) as error:
        log.warning("The live model is damaged, and this run goes on without it: %s", error)
        return None
    return Live(version, model, model.training.run, seen) if model.training.run else None


def is_newer(store: Store, version: str, last_day: str | None) -> bool:
    """Whether a version was trained on days after `last_day`."""
    try:
        theirs = store.training_of(version).last_day
    except InputError:
        return False
    return bool(theirs and last_day and theirs > last_day)


def seen_file(census: Census) -> bytes:
    content = io.BytesIO()
    pq.write_table(pa.table({"id": census.ids[1:]}), content, use_dictionary=False, compression=None)
    return content.getvalue()
