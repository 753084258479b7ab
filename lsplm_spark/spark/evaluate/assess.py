"""How a candidate does on the validation rows, beside logistic regression and the live model."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray
from pyspark import StorageLevel
from pyspark.sql import DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.records import arrays_of
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.model.assessment import Assessment, Health, Ranking
from lsplm_spark.model.explanation import Explanation, explain
from lsplm_spark.spark.evaluate.health import check_health
from lsplm_spark.spark.evaluate.metrics import grouped_auc, rank
from lsplm_spark.spark.evaluate.scoring import with_scores
from lsplm_spark.spark.failures import readable_failures
from lsplm_spark.spark.names import DRAW, LABEL, SESSION, USER, WEIGHT
from lsplm_spark.spark.tables.split import Split

log = logging.getLogger(__name__)

_NEW, _OTHER, _REGION = "__lsplm_new", "__lsplm_other", "__lsplm_region"
_SAMPLES_A_CLASS = 3


@dataclass(frozen=True)
class Rival:
    """The live model."""

    model: Artifact
    seen: NDArray[np.int64]  # the features that its training could choose from
    unseen_below: float  # validation rows with a lower DRAW are new to it


def assess(
    rows: Split, model: Artifact, seen: NDArray[np.int64], baseline: Artifact | None, live: Rival | None
) -> Assessment | None:
    if rows.validation is None:
        return None
    with ExitStack() as cleanup:

        def cached(frame: DataFrame) -> DataFrame:
            cleanup.callback(frame.unpersist)
            return frame.persist(StorageLevel.MEMORY_AND_DISK)

        validation = cached(rows.validation)
        scored = cached(with_scores(validation, model, SESSION, _NEW, _REGION, [LABEL, WEIGHT, USER, DRAW]))
        against_live, health_for_live = _against(live, validation, scored) if live else (None, None)
        return Assessment(
            ranking=rank(scored, _NEW),
            gauc=grouped_auc(scored, _NEW),
            baseline=_rank_other(validation, baseline) if baseline else None,
            regions=_regions(scored, model.layout.regions),
            health=check_health(validation, model, seen),
            health_for_live=health_for_live,
            samples=_samples(validation, model),
            for_promotion=rank(scored.where(F.col(DRAW) < rows.promotion_below), _NEW),
            against_live=against_live,
        )


def _against(live: Rival, rows: DataFrame, scored: DataFrame) -> tuple[tuple[Ranking, Ranking] | None, Health | None]:
    is_new = F.col(DRAW) < live.unseen_below
    try:
        with readable_failures():
            theirs, found = _rank_other(rows.where(is_new), live.model), check_health(rows, live.model, live.seen)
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


def _samples(rows: DataFrame, model: Artifact) -> list[tuple[bool, Explanation]]:
    """The only rows that ever reach the driver."""
    encoder = model.encoder
    return [
        (clicked, explain(model, encoder.encode_rows(arrays_of([row.asDict()], encoder), pa.nulls(1)), top=4))
        for clicked in (True, False)
        for row in rows.where(F.col(LABEL) == clicked).limit(100).collect()[:: 100 // _SAMPLES_A_CLASS + 1]
    ]
