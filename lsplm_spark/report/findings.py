"""Warnings in plain words, read off a report. Each means that a person should act."""

from collections.abc import Iterator
from typing import Any

from lsplm_spark.core.optimiser.progress import StopReason

IN_USE = 0.01  # a region is in use when it has the largest share in this much of the traffic
_OVERFIT_AUC_GAP, _OVERFIT_LOSS_RISE = 0.07, 0.02
_TIE = 0.001  # log losses closer than this share count as equal


def find_warnings(report: dict[str, Any]) -> list[str]:
    return [*_of_the_model(report), *_of_the_run(report)]


def _of_the_model(report: dict[str, Any]) -> Iterator[str]:
    summary = report["summary"]
    regions = report["regions"]
    settings = report["training"]["settings"]
    fixed = settings.get("penalties") != "auto"
    remedy = (
        "Lower l1 and l21, or remove them to have the penalties learnt."
        if fixed
        else "Give more rows, or more columns."
    )
    if not summary["features_kept"]:
        yield f"The penalties removed every feature, so all rows score the same. {remedy}"
    elif (
        fixed and len(regions) > 1 and (summary["regions_in_use"] == 1 or not any(region["gate"] for region in regions))
    ):
        yield f"The model collapsed to one region, so it is little more than logistic regression. {remedy}"
    if fixed and summary["baseline"] and summary["baseline"]["logloss"] * (1 + _TIE) < summary["validation"]["logloss"]:
        yield "Logistic regression has a lower validation loss. Remove the penalties to have them learnt."


def _of_the_run(report: dict[str, Any]) -> Iterator[str]:
    best = report["iterations"][report["summary"]["best_iteration"]]
    last = report["iterations"][-1]
    fixed = report["training"]["settings"].get("penalties") != "auto"
    if (
        fixed
        and best["validation_auc"] is not None
        and (
            best["training_auc"] - best["validation_auc"] > _OVERFIT_AUC_GAP
            or last["validation_logloss"] > best["validation_logloss"] * (1 + _OVERFIT_LOSS_RISE)
        )
    ):
        yield (
            "The model is overfitting: it does much better on the training set than on the validation set. "
            "The best iteration was kept. Raise the penalties, or remove them to have them learnt."
        )
    if report["summary"]["stop_reason"] == StopReason.TIME_LIMIT:
        yield "The time ran out before training was done, so the model may be weak. Allow more minutes."
    if fixed and report["summary"]["stop_reason"] == StopReason.LINE_SEARCH_FAILED:
        yield "The optimiser found no lower point before it converged. Standardise any very large feature values."
