"""Labels and row weights: checked in one quick scan, before any long work."""

from collections import defaultdict
from collections.abc import Callable, Iterable
from dataclasses import dataclass, field

import numpy as np
from numpy.typing import NDArray
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.working_columns import LABEL, WEIGHT
from lsplm_spark.model.days import UNDATED, Day
from lsplm_spark.spark.names import as_double, find
from lsplm_spark.spark.tables.left_out import LeftOut
from lsplm_spark.spark.tables.survey import survey

_MAX_WEIGHT = 1e30


@dataclass(frozen=True)
class Classes:
    """The label values that mean a click, and those that mean none. With no `positive`, 1 and true are clicks."""

    positive: tuple[str, ...] = ()
    negative: tuple[str, ...] = ()


@dataclass(frozen=True)
class Labelled:
    frame: DataFrame  # with a boolean LABEL and a double WEIGHT
    classes: Classes  # with the negative value that was found, for later data to be held to
    clicks: float  # by weight
    others: float
    survey: Survey
    volumes: dict[str, Day]  # by day
    left_out: LeftOut = field(default_factory=LeftOut)

    def require_both_classes(self, what: str) -> None:
        if not (self.clicks and self.others):
            lacking = "clicks" if self.others else "rows without a click"
            raise InputError(f"{what} has one class only: there are no {lacking}. Check the label and its weights.")


def read_labels(
    frame: DataFrame,
    label: str,
    weight: str | None,
    classes: Classes,
    what: str,
    take_survey: Callable[[DataFrame, dict[str, Column]], Survey] = survey,
) -> Labelled:
    """`what` names the data in errors. A caller's own `take_survey` can learn more in the same read."""
    text = F.trim(find(frame, label).cast("string"))
    frame = frame.withColumns({LABEL: text, WEIGHT: find(frame, weight).cast("string") if weight else F.lit(1.0)})
    usable = F.coalesce(as_double(WEIGHT).between(0, _MAX_WEIGHT), F.lit(False))
    bad_weight = F.when(~usable, F.coalesce(F.col(WEIGHT).cast("string"), F.lit("null")))
    found = take_survey(frame, {"label": F.col(LABEL), "weight": as_double(WEIGHT), "bad_weight": bad_weight})
    if not (totals := found.labels.totals):
        raise InputError(f"{what} has no rows. Check the source, the date and any filter.")
    if None in totals:
        raise InputError(f'{what}: the label "{label}" is null in {totals[None][0]:,.0f} rows. Fill or filter them.')
    if found.bad_weight:
        remedy = "Give each row a number of 0 or more."
        raise InputError(f'{what}: the weight "{weight}" holds {found.bad_weight.text}. {remedy}')
    clicked, classes = _classify(list(map(str, totals)), classes, f'{what}: the label "{label}"')
    clicks, others = (
        sum(sums[1] for text, sums in totals.items() if (text in clicked) == side) for side in (True, False)
    )
    frame = frame.withColumns({LABEL: F.col(LABEL).isin(clicked), WEIGHT: as_double(WEIGHT)})
    return Labelled(frame, classes, clicks, others, found, _volumes(found, clicked))


def _volumes(found: Survey, clicked: list[str]) -> dict[str, Day]:
    sums: defaultdict[str, NDArray] = defaultdict(lambda: np.zeros(3))
    undated = {f"{UNDATED} {label}": totals for label, totals in found.labels.totals.items()}
    for key, (rows, weight) in (found.labels_by_day.totals or undated).items():
        day, _, label = str(key).partition(" ")
        sums[day] += rows, weight, weight * (label in clicked)
    totals = {day: each.tolist() for day, each in sorted(sums.items())}
    return {day: Day(int(rows), clicks / (weight or 1), weight) for day, (rows, weight, clicks) in totals.items()}


def _classify(values: list[str], classes: Classes, place: str) -> tuple[list[str], Classes]:
    """The values that are clicks."""
    seen, positive = canonical(values), canonical(classes.positive or ["1"])
    rest = seen - positive
    if not classes.positive:
        if not (rest <= {"0"} or rest <= {"-1"}):
            raise InputError(
                f"{place} is not binary: it holds {_listed(values)}. Use 0/1, -1/1 or booleans, or name the "
                "click's value in data.positive."
            )
    elif classes.negative:
        if unknown := rest - canonical(classes.negative):
            raise InputError(
                f"{place} holds {_listed(unknown)}, which is neither a click ({_listed(classes.positive)}) nor a "
                f"known other value ({_listed(classes.negative)}). List it in data.positive or data.negative."
            )
    elif len(rest) > 1:
        raise InputError(
            f"{place} is not binary: beside data.positive ({_listed(classes.positive)}) it holds {_listed(rest)}. "
            "List each value in data.positive or data.negative."
        )
    else:
        classes = Classes(classes.positive, tuple(rest))
    return [value for value in values if canonical([value]) <= positive], classes


def canonical(values: Iterable[str]) -> set[str]:
    """Without the differences of letter case and number format."""

    def plain(text: str) -> str:
        try:
            return f"{float(text):.17g}"
        except ValueError:
            return {"true": "1", "false": "0"}.get(text, text)

    return {plain(value.strip().lower()) for value in values}


def _listed(values: Iterable[str]) -> str:
    shown = sorted(values)
    return ", ".join(f'"{value[:40]}"' for value in shown[:6]) + (", ..." if len(shown) > 6 else "")
