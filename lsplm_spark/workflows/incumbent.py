"""The live model, as a new run's starting point and as the model to beat."""

import io
import logging
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
from numpy.typing import NDArray

from lsplm_spark.artifact import Artifact
from lsplm_spark.core.objective import Census
from lsplm_spark.core.progress import Progress
from lsplm_spark.core.settings import Settings
from lsplm_spark.core.start import warm_start
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.spark.columns import have_same_plan
from lsplm_spark.store import Store
from lsplm_spark.workflows.config import Data

log = logging.getLogger(__name__)

SEEN = "seen.parquet"  # the ids that a version's training could choose from
_DEAD = 0.02  # a region is dead below this fraction of an even share of the gate


@dataclass(frozen=True)
class Incumbent:
    version: str
    model: Artifact
    seen: NDArray[np.int64]

    @property
    def last_day(self) -> str | None:
        return self.model.training.get("last_day")

    def obstacle_to_warm_start(self, planned: Encoder, settings: Settings) -> str | None:
        if not have_same_plan(self.model.encoder, planned):
            changed = sorted(set(planned.by_name) ^ set(self.model.encoder.by_name))
            return f"the features changed ({', '.join(changed) or 'in type or role'})"
        if self.model.layout != settings.layout(planned.has_position):
            return "model.regions or model.shared changed"
        return None

    def start(self, census: Census, seed: int) -> Progress:
        model = self.model
        shares = np.array(model.training.get("gate_shares") or np.ones(model.layout.regions))
        dead = shares < _DEAD / len(shares)
        if dead.any():
            log.info("Seeding %d dead regions afresh.", dead.sum())
        return Progress.at(*warm_start(census, model.layout, seed, model.ids, model.weights, dead))

    def unseen_below(self, data: Data, last_day: str | None, gate_below: float) -> float:
        """The DRAW below which held-out rows are new to this model too."""
        training = self.model.training
        if self.last_day and last_day and self.last_day < last_day and not data.validation:
            return gate_below
        before = training["configuration"]["data"]
        if (before["validation"], before["session"]) == (data.validation, data.session):
            return min(gate_below, training["gate_below"])
        return gate_below if before["train"] != data.train and before["validation"] != data.validation else 0.0


def find_incumbent(store: Store, last_day: str | None) -> Incumbent | None:
    """The live model, unless it has seen days after `last_day`. A damaged one does not stop the run."""
    version = store.live()
    if version is None or is_newer(store, version, last_day):
        return None
    try:
        seen = pq.ParquetFile(pa.BufferReader((store.folder(version) / SEEN).read())).read()["id"].to_numpy()
        return Incumbent(version, Artifact.load(store.folder(version)), seen)
    except (InputError, FileNotFoundError, pa.ArrowException) as error:
        log.warning("The live model is damaged, and this run goes on without it: %s", error)
        return None


def is_newer(store: Store, version: str, last_day: str | None) -> bool:
    """Whether a version was trained on days after `last_day`."""
    try:
        theirs = store.day_of(version)
    except InputError:
        return False
    return bool(theirs and last_day and theirs > last_day)


def seen_file(census: Census) -> bytes:
    content = io.BytesIO()
    pq.write_table(pa.table({"id": census.ids[1:]}), content, use_dictionary=False, compression=None)
    return content.getvalue()
