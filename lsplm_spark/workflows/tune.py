"""`lsplm tune`: what learnt penalties leave to choose, tried on blocks that are prepared once."""

import logging
import time
from collections.abc import Iterator
from dataclasses import replace
from datetime import date
from typing import Any

from lsplm_spark.config.file import Config
from lsplm_spark.core.settings import PENALTIES, Settings
from lsplm_spark.engines.interface import Engine
from lsplm_spark.errors import InputError
from lsplm_spark.model.fitted import Fit
from lsplm_spark.pipeline.optimise.training import as_fit, optimise
from lsplm_spark.workflows.parts.run import open_run
from lsplm_spark.workflows.publish.history import announce_doubts
from lsplm_spark.workflows.publish.publication import Candidate, Result, publish

log = logging.getLogger(__name__)

_REGIONS = 4, 24, 1, 6, 2
_MORE_SEEDS = 2


def tune(engine: Engine, config: Config, day: date | None = None) -> Result:
    """Publish the trial with the lowest validation loss."""
    deadline = time.monotonic() + 60 * config.tune.minutes
    configured = config.model
    learnt = Settings(
        **configured.model_dump(exclude={"penalties", *PENALTIES, *([] if configured.automatic else ["patience"])})
    )
    with open_run(engine, config.model_copy(update={"model": learnt}), day) as run:
        if not run.split.rows.validation:
            raise InputError("Tuning needs validation rows. Set data.validation, or data.holdout above 0.")
        with run.prepare(learnt.model_copy(update={"regions": max(*_REGIONS, learnt.regions)})) as data:
            announce_doubts(run, data)
            began = time.perf_counter()
            fits = list[Fit]()
            # Fixed penalties have no finish on the newest day, so they compete only where none is due.
            for settings in _trials(
                learnt, [] if configured.automatic or run.split.rows.finish else [configured], fits
            ):
                if fits and (len(fits) >= config.tune.trials or time.monotonic() >= deadline):
                    break
                minutes = min(max(deadline - time.monotonic(), 1) / 60, settings.max_minutes or float("inf"))
                found = optimise(data, settings.model_copy(update={"max_minutes": minutes}))
                fits.append(as_fit(data, settings, found.solution))
                shown = ", ".join(f"{key} = {value}" for key, value in tuned_keys(settings).items())
                log.info("Trial %d (%s): validation loss %.5f", len(fits), shown, _loss(fits[-1]))
            trials = [tuned_keys(fit.settings) | {"logloss": _loss(fit)} for fit in fits]
            winner = replace(min(fits, key=_loss), baseline=fits[0].baseline)
            return publish(run, Candidate(winner, data, None, time.perf_counter() - began, trials))


def _trials(learnt: Settings, fixed: list[Settings], done: list[Fit]) -> Iterator[Settings]:
    yield from (learnt, *fixed)
    yield from (learnt.model_copy(update={"regions": regions}) for regions in _REGIONS if regions != learnt.regions)
    best = min(done, key=_loss).settings
    if best.regions > 1:
        yield from (best.model_copy(update={"seed": (best.seed + 1 + step) % 2**63}) for step in range(_MORE_SEEDS))


def _loss(fit: Fit) -> float:
    loss = (fit.solution.forecast or fit.solution).chosen.validation_logloss
    assert loss is not None
    return loss


def tuned_keys(settings: Settings) -> dict[str, Any]:
    """What a `[model]` block needs to repeat a trial."""
    return {
        key: getattr(settings, key)
        for key in ("regions", "penalties", *(() if settings.automatic else PENALTIES), "seed")
    }
