"""Scoring without Spark or Java."""

import logging
import threading
import time
import weakref
from collections.abc import Callable, Mapping
from os import PathLike
from typing import Any, TypeVar

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.errors import InputError
from lsplm_spark.features.records import sliceable
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.explanation import Explanation
from lsplm_spark.model.location import Location
from lsplm_spark.model.store import find_model, open_model
from lsplm_spark.serving.catalogue import Catalogue
from lsplm_spark.serving.files import for_reading
from lsplm_spark.serving.version import Version

log = logging.getLogger(__name__)

Answer = TypeVar("Answer")


class Scorer:
    """A model that scores raw rows. Threads can share it, and each request is answered by one version."""

    def __init__(self, artifact: Artifact) -> None:
        # Newest first. An earlier one stays only to answer requests that lack a column which later ones added.
        self._versions = [Version(artifact, None)]
        self._catalogues: weakref.WeakSet[Catalogue] | None = None  # of a scorer that follows its store
        self._swapping = threading.Lock()

    def __reduce__(self) -> tuple:
        """A copy keeps the present version."""
        return Scorer, (self._versions[0].model,)

    @classmethod
    def load(
        cls,
        path: str | PathLike[str],
        use_position: bool = True,
        *,
        follow_seconds: float | None = None,
        filesystem: Any = None,
    ) -> "Scorer":
        """Load a store's live version, or one version's folder. Compilation happens here, not in a request.

        With `follow_seconds`, a thread looks that often for another live version, for as long as the scorer exists.
        The path is local, or a URI that Arrow knows, or a path on the given `pyarrow.fs` file system.
        """
        if follow_seconds is not None and not follow_seconds > 0:
            raise InputError(f"follow_seconds is {follow_seconds}. Give a time above 0.")
        store = for_reading(path, filesystem)
        version = _load(store, use_position)
        scorer = cls(version.model)
        scorer._versions = [version]
        if follow_seconds:
            scorer._catalogues, arguments = (
                weakref.WeakSet(),
                (weakref.ref(scorer), store, use_position, follow_seconds),
            )
            threading.Thread(target=_follow, args=arguments, name="lsplm-follow", daemon=True).start()
        return scorer

    @property
    def version(self) -> str | None:
        """The name of the folder that the model came from."""
        return self._versions[0].name

    @property
    def columns(self) -> list[str]:
        """The columns that a row must have. None is a missing value."""
        return list(self._versions[0].columns)

    def score(self, rows: Any) -> NDArray[np.float64]:
        """Click probabilities of a list of dicts, a pandas or Polars frame, or an Arrow table."""
        return self._answer(Version.score, sliceable(rows))

    def score_session(self, common: Mapping[str, Any], candidates: Any) -> NDArray[np.float64]:
        """The same for the candidates of one session, whose common columns are computed once."""
        return self._answer(Version.score_session, common, sliceable(candidates))

    def explain(self, row: Mapping[str, Any], top: int = 10) -> Explanation:
        """A feature's effect is the fall in the log-odds when that feature alone is taken out of the row."""
        return self._answer(Version.explain, row, top)

    def catalogue(self, items: Any, key: str) -> Catalogue:
        """Encode items once. They are rows as `score` takes them, and the column `key` tells them apart."""
        with self._swapping:
            catalogue = Catalogue(self._versions[0].model, items, key, self if self._catalogues is not None else None)
            if self._catalogues is not None:
                self._catalogues.add(catalogue)
        return catalogue

    def _answer(self, ask: Callable[..., Answer], *request: Any) -> Answer:
        *newer, oldest = self._versions
        for version in newer:
            try:
                return ask(version, *request)
            except InputError:
                continue
        return ask(oldest, *request)

    def _swap(self, version: Version) -> None:
        with self._swapping:
            for catalogue in list(self._catalogues or ()):
                catalogue._follow(version.model)
            kept = [earlier for earlier in self._versions if not set(version.columns) <= set(earlier.columns)]
            if kept:
                log.warning("Version %s needs further columns. Requests without them get an earlier one.", version.name)
            self._versions = [version, *kept]


def _load(store: Location, use_position: bool) -> Version:
    folder, model = open_model(store)
    version = Version(model if use_position else model.without_position(), folder.name)
    version.compile()
    return version


def _follow(find_scorer: Callable[[], Scorer | None], store: Location, use_position: bool, seconds: float) -> None:
    reported = None
    while True:
        time.sleep(seconds)
        if (scorer := find_scorer()) is None:
            return
        try:
            if find_model(store).name != scorer.version:
                scorer._swap(_load(store, use_position))
                log.info("Now serving version %s.", scorer.version)
            reported = None
        except Exception as error:  # whatever is wrong with the store, requests go on
            if str(error) != reported:
                log.warning("Still serving version %s: %s", scorer.version, error)
            reported = str(error)
        del scorer
