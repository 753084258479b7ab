"""What a long run shows on standard error: a bar for each stage on a terminal, and a few lines in a log."""

import logging
import sys
import time
from types import TracebackType

from tqdm import tqdm

from lsplm_spark.core.optimiser.progress import Progress

log = logging.getLogger(__name__)

_QUIET_SECONDS = 30  # between two lines of a log


class ProgressBars:
    def __init__(self) -> None:
        self._bar: tqdm | None = None
        self._stage = ""
        self._unlogged = ""
        self._logged_at = time.monotonic()

    def __enter__(self) -> "ProgressBars":
        return self

    def __exit__(self, kind: type | None, error: BaseException | None, trace: TracebackType | None) -> None:
        self._end_stage()

    def show(self, progress: Progress, log_now: bool = False) -> None:
        if progress.stage != self._stage:
            self._end_stage()
            self._stage, self._bar = (
                progress.stage,
                tqdm(desc=progress.stage, disable=None, leave=False, file=sys.stderr),
            )
        latest = progress.iterations[-1]
        validation = "" if latest.validation_logloss is None else f"validation loss {latest.validation_logloss:.5f}, "
        figures = f"{validation}{latest.features_kept:,} features kept"
        self._unlogged = f"{progress.stage}, iteration {latest.number}: {figures}"
        assert self._bar is not None
        self._bar.set_postfix_str(figures, refresh=False)
        self._bar.update(latest.number - self._bar.n)
        if self._bar.disable and (log_now or time.monotonic() - self._logged_at > _QUIET_SECONDS):
            self._log()

    def _end_stage(self) -> None:
        if self._bar is not None:
            self._bar.close()
        self._log()

    def _log(self) -> None:
        if self._unlogged:
            log.info(self._unlogged)
        self._unlogged, self._logged_at = "", time.monotonic()
