"""How a candidate does on the held-out rows, beside logistic regression and the live model."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.artifact import Artifact
from lsplm_spark.errors import InputError
from lsplm_spark.report.content import HeldOut, Sample
from lsplm_spark.scorer import Scorer
from lsplm_spark.spark.failures import readable_failures
from lsplm_spark.spark.metrics import Ranking, grouped_auc, rank
from lsplm_spark.spark.names import DRAW, LABEL, SESSION, USER, WEIGHT
from lsplm_spark.spark.scoring import with_scores
from lsplm_spark.spark.survey import Survey, survey
from lsplm_spark.workflows.run import Run

log = logging.getLogger(__name__)

_NEW, _OTHER, _REGION = "__lsplm_new", "__lsplm_other", "__lsplm_region"
_SAMPLES_A_CLASS = 3


@dataclass(frozen=True)
class Assessment:
    held_out: HeldOut
    on_gate: Ranking
    against_live: tuple[Ranking, Ranking] | None  # the candidate and the live model, on rows new to both


def assess(run: Run, model: Artifact, baseline: Artifact | None, seen: NDArray[np.int64]) -> Assessment | None:
    if run.split.held_out is None:
        return None
    with ExitStack() as cleanup:

        def cached(frame: DataFrame) -> DataFrame:
            cleanup.callback(frame.unpersist)
            return frame.persist(StorageLevel.MEMORY_AND_DISK)

        rows = cached(run.split.held_out)
        scored = cached(with_scores(rows, model, SESSION, _NEW, _REGION, [LABEL, WEIGHT, USER, DRAW]))
        against_live, seen_by_live = _against_live(run, rows, scored)
        held_out = HeldOut(
            ranking=rank(scored, _NEW),
            gauc=grouped_auc(scored, _NEW),
            baseline=_rank_other(rows, baseline) if baseline else None,
            regions=_regions(scored, model.layout.regions),
            survey=survey(rows, model, seen),
            seen_by_live=seen_by_live,
            samples=_samples(rows, model),
        )
        return Assessment(held_out, rank(scored.where(F.col(DRAW) < run.split.gate_below), _NEW), against_live)


def _against_live(run: Run, rows: DataFrame, scored: DataFrame) -> tuple[tuple[Ranking, Ranking] | None, Survey | None]:
    if (live := run.incumbent) is None:
        return None, None
    is_new = F.col(DRAW) < live.unseen_below(run.config.data, run.last_day, run.split.gate_below)
    try:
        with readable_failures():
            theirs, found = _rank_other(rows.where(is_new), live.model), survey(rows, live.model, live.seen)
    except InputError as error:
        log.warning("The live model cannot score the new data: %s", error)
        return None, None
    return ((rank(scored.where(is_new), _NEW), theirs) if theirs.rows else None), found


def _rank_other(rows: DataFrame, model: Artifact) -> Ranking:
    return rank(with_scores(rows, model, SESSION, _OTHER, keep=[LABEL, WEIGHT]), _OTHER)


def _regions(scored: DataFrame, regions: int) -> NDArray[np.float64]:
    totals = np.zeros((regions, 2))
    sums = scored.groupBy(_REGION).agg(F.sum(WEIGHT), F.sum(F.col(WEIGHT) * F.col(LABEL).cast("int")))
    for region, weight, clicks in sums.collect():
        totals[region] = weight, clicks
    return totals


def _samples(rows: DataFrame, model: Artifact) -> list[Sample]:
    """The only rows that ever reach the driver."""
    scorer = Scorer(model)
    return [
        Sample(clicked, scorer.explain(row.asDict(), top=4))
        for clicked in (True, False)
        for row in rows.where(F.col(LABEL) == clicked).limit(100).collect()[:: 100 // _SAMPLES_A_CLASS + 1]
    ]
