"""What a long run shows on standard error: a bar on a terminal, and a line an iteration in a log."""

import logging
import sys
from collections.abc import Iterator
from contextlib import contextmanager

from tqdm import tqdm

from lsplm_spark.core.progress import Progress
from lsplm_spark.core.solver import Watcher

log = logging.getLogger(__name__)


@contextmanager
def show_progress(title: str, iterations: int) -> Iterator[Watcher]:
    with tqdm(desc=title, total=iterations, disable=not sys.stderr.isatty(), leave=False) as bar:

        def watch(progress: Progress) -> None:
            latest = progress.iterations[-1]
            validation = "none" if latest.validation_logloss is None else f"{latest.validation_logloss:.5f}"
            line = f"objective {latest.objective:.2f}, validation loss {validation}"
            line += f", features kept {latest.features_kept:,}"
            if bar.disable:
                log.info("%s iteration %d: %s", title, latest.number, line)
            else:
                bar.set_postfix_str(line, refresh=False)
                bar.update(latest.number - bar.n)

        yield watch
