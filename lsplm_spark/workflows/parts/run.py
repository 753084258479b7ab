"""What `train` and `tune` have in common before the first pass."""

from collections.abc import Iterator
from contextlib import AbstractContextManager, contextmanager
from dataclasses import dataclass, replace
from datetime import date

from lsplm_spark.config.file import Config
from lsplm_spark.core.settings import Settings
from lsplm_spark.engines.interface import Engine
from lsplm_spark.errors import InputError
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.pipeline.optimise.training import needs_of
from lsplm_spark.pipeline.prepare.training_set import TrainingSet, prepare, with_validation_for
from lsplm_spark.pipeline.read.split import Precedent, Split, read_window
from lsplm_spark.store.versions import Store
from lsplm_spark.workflows.parts.live import Live, is_newer, load_live


@dataclass(frozen=True)
class Run:
    config: Config  # with what the rows settled
    split: Split
    store: Store
    live_version: str | None
    live: Live | None  # None too if it is damaged, or has seen later days than these

    def with_present_live(self) -> "Run":
        """Another run, or a person, may have moved the pointer since this one began."""
        version = self.store.live()
        live = self.live if version == self.live_version else load_live(self.store, version)
        is_rival = live and not is_newer(self.store, live.version, self.split.last_day)
        return replace(self, live_version=version, live=live if is_rival else None)

    @contextmanager
    def with_live_columns(self, data: TrainingSet) -> Iterator[TrainingSet]:
        """For a live model that came after `prepare`, the validation rows are read once more."""
        assert self.live is not None
        config, live, night = self.config, self.live.model.encoder, self.split.night
        day = date.fromisoformat(night) if night else None
        precedent = Precedent(live.inputs, self.split.drawn_by)
        again = read_window(data.engine, config.data, config.features, day, precedent, config.model.automatic)
        with with_validation_for(live, again.rows, data) as encoded:
            yield encoded

    def prepare(self, settings: Settings, encoder: Encoder | None = None) -> AbstractContextManager[TrainingSet]:
        rows = self.split.rows
        live = self.live.model.encoder if self.live else None
        return prepare(rows, needs_of(rows, settings, self.config.training.partitions), encoder, live)


def open_store(engine: Engine, config: Config) -> Store:
    store = Store(engine.locate(config.output.models))
    if store.root.exists() and not store.root.is_folder():
        raise InputError(f"output.models: {store.root} is a file. Name a folder.")
    store.require_room(None)
    return store


def open_run(engine: Engine, config: Config, day: date | None) -> Run:
    store = open_store(engine, config)
    live = load_live(store, version := store.live())
    precedent = Precedent(live.model.encoder.inputs, live.drawn_by) if live else Precedent()
    split = read_window(engine, config.data, config.features, day, precedent, config.model.automatic)
    store.require_room(split.night)
    return Run(config.model_copy(update={"data": split.data}), split, store, version, live).with_present_live()
