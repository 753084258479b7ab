"""What `report.json` holds."""

from dataclasses import asdict, dataclass
from typing import Any

import numpy as np
from numpy.typing import NDArray

from lsplm_spark.artifact import Artifact
from lsplm_spark.core.objective import Census
from lsplm_spark.core.progress import Solution
from lsplm_spark.features.index import FeatureIndex
from lsplm_spark.report.findings import IN_USE, find_warnings
from lsplm_spark.scorer import Explanation
from lsplm_spark.spark.metrics import Ranking
from lsplm_spark.spark.survey import Survey

REPORT = "report.json"
_TELLING = 5
_ROC_POINTS, _CALIBRATION_GROUPS = 100, 10


@dataclass(frozen=True)
class Sample:
    clicked: bool
    explanation: Explanation


@dataclass(frozen=True)
class HeldOut:
    """What was measured on the held-out rows."""

    ranking: Ranking
    gauc: float | None
    baseline: Ranking | None  # of logistic regression
    regions: NDArray[np.float64]  # (regions, 2) the weight of rows where each has the largest share, and of clicks
    survey: Survey
    seen_by_live: Survey | None  # the same rows through the live model's eyes
    samples: list[Sample]

    def summary(self) -> dict[str, Any]:
        return self.ranking.summary() | {"gauc": self.gauc}


def build_report(
    model: Artifact,
    solution: Solution,
    census: Census,
    held_out: HeldOut | None,
    live: Artifact | None,
    warnings: list[str],
) -> dict[str, Any]:
    regions = _regions(model, census, held_out)
    baseline, samples = (held_out.baseline, held_out.samples) if held_out else (None, [])
    report = {
        "summary": _summary(solution, regions, held_out),
        "training": {key: model.training[key] for key in ("settings", "first_day", "last_day", "rows", "parent")},
        "iterations": [asdict(iteration) for iteration in solution.iterations],
        "roc": _roc(held_out.ranking) if held_out else [],
        "baseline_roc": _roc(baseline) if baseline else [],
        "calibration": _calibration(held_out.ranking) if held_out else [],
        "columns": [column | _health(column["name"], held_out, live) for column in kept_by_column(model)],
        "regions": regions,
        "samples": [{"clicked": sample.clicked, **asdict(sample.explanation)} for sample in samples],
    }
    return report | {"warnings": warnings + find_warnings(report)}


def _summary(solution: Solution, regions: list[dict[str, Any]], held_out: HeldOut | None) -> dict[str, Any]:
    chosen = solution.chosen
    return {
        "stop_reason": str(solution.stop_reason),
        "iterations": solution.iterations[-1].number,
        "best_iteration": chosen.number,
        "passes": solution.passes,
        "objective": chosen.objective,
        "features_kept": chosen.features_kept,
        "nonzero_weights": chosen.nonzero_weights,
        "regions_in_use": sum(region["traffic"] >= IN_USE for region in regions) if held_out else None,
        "validation": held_out.summary() if held_out else {"logloss": None, "auc": None},
        "baseline": held_out.baseline.summary() if held_out and held_out.baseline else None,
    }


def kept_by_column(model: Artifact) -> list[dict[str, Any]]:
    columns, count = model.columns[1:], len(model.encoder.columns)
    features = np.bincount(columns, minlength=count)
    weights = np.bincount(columns, np.count_nonzero(model.weights[1:], axis=1), count)
    return [
        {
            "name": column.name,
            "kind": str(column.kind),
            "features": int(features[place]),
            "weights": int(weights[place]),
        }
        for place, column in enumerate(model.encoder.columns)
    ]


def _health(name: str, held_out: HeldOut | None, live: Artifact | None) -> dict[str, float | None]:
    """Unseen values are those outside the live model's training data, or without a live model outside this one's."""
    if held_out is None:
        return dict.fromkeys(["missing", "unseen", "missing_before", "unseen_before"])
    compared = live is not None and held_out.seen_by_live is not None and name in held_out.seen_by_live.missing
    now = held_out.seen_by_live if compared and held_out.seen_by_live else held_out.survey
    before = live.training if compared and live else {}
    usual = {f"{key}_before": before.get(key, {}).get(name) for key in ("missing", "unseen")}
    return {"missing": now.missing[name], "unseen": now.unseen[name], **usual}


def _regions(model: Artifact, census: Census, held_out: HeldOut | None) -> list[dict[str, Any]]:
    """A feature is telling by its weight times its standard deviation."""
    layout, weights = model.layout, model.weights[1:]
    deviation = np.sqrt(census.spread[FeatureIndex(census.ids).rows_of(model.ids[1:])] / census.total_weight)
    usual_gate = weights[:, layout.gate] @ np.array(
        held_out.survey.gate_shares if held_out else [1 / layout.regions] * layout.regions, np.float32
    )
    shared = weights[:, layout.shared_term].sum(axis=1)

    def telling(strength: NDArray, weight: NDArray) -> list[tuple[str, float]]:
        order = np.argsort(-strength * deviation, kind="stable")[:_TELLING]
        return [(model.feature_name(row + 1), float(weight[row])) for row in order if strength[row] > 1e-6]

    regions = []
    for region in range(layout.regions):
        gate, expert = weights[:, region] - usual_gate, weights[:, layout.regions + region] + shared
        weight, clicks = held_out.regions[region].tolist() if held_out else (0.0, 0.0)
        regions.append(
            {
                "region": region,
                "traffic": weight / held_out.ranking.weight if held_out else None,
                "click_rate": clicks / weight if weight else None,
                "gate": telling(gate, gate),
                "expert": telling(np.abs(expert), expert),
            }
        )
    return sorted(regions, key=lambda region: -(region["traffic"] or 0))


def _roc(ranking: Ranking) -> list[tuple[float, float]]:
    rates = [np.insert(np.cumsum(side[::-1]), 0, 0) / side.sum() for side in (ranking.others, ranking.clicks)]
    along = rates[0] + rates[1]
    chosen = np.unique(np.searchsorted(along, np.linspace(0, along[-1], _ROC_POINTS)))
    return list(zip(rates[0][chosen].tolist(), rates[1][chosen].tolist(), strict=True))


def _calibration(ranking: Ranking) -> list[tuple[float, float]]:
    """The predicted and the observed click rate, in groups of equal weight by rising score."""
    weights = ranking.others + ranking.clicks
    group = ((np.cumsum(weights) - weights / 2) * _CALIBRATION_GROUPS / ranking.weight).astype(int)
    totals = zip(
        *(np.bincount(group, part).tolist() for part in (ranking.predicted, ranking.clicks, weights)), strict=True
    )
    return [(predicted / weight, clicks / weight) for predicted, clicks, weight in totals if weight]
