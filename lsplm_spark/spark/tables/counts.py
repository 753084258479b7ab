"""Aggregated rows, with counts of impressions and clicks, as the rows that they stand for."""

from collections.abc import Callable
from dataclasses import replace

from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.survey import Survey
from lsplm_spark.spark.names import as_double, find
from lsplm_spark.spark.tables.labels import Classes, Labelled, read_labels

# A row's clicks, and its other impressions, each become at most this many rows, which share their weight. Two weighted
# rows would give the same loss, but other bins and learnt penalties, and a held-out row would take all clicks along.
MOST_COPIES = 1000
_CLICKS, _SHOWN, _GIVEN, _COPY = "__lsplm_clicks", "__lsplm_shown", "__lsplm_given", "__lsplm_copy"
_FAULT = "counts: "


def read_counts(
    frame: DataFrame,
    label: str,
    impressions: str,
    weight: str | None,
    what: str,
    take_survey: Callable[[DataFrame, dict[str, Column]], Survey],
) -> Labelled:
    given = {_CLICKS: find(frame, label), _SHOWN: find(frame, impressions)}
    given[_GIVEN] = find(frame, weight) if weight else F.lit(1.0)
    frame = frame.withColumns({name: column.cast("string") for name, column in given.items()})
    clicks, shown = as_double(_CLICKS), as_double(_SHOWN)
    is_sound = F.coalesce(clicks.between(0, shown) & (clicks % 1 == 0) & (shown % 1 == 0), F.lit(False))
    clicked, others = (F.least(count, F.lit(MOST_COPIES)) for count in (clicks, shown - clicks))
    copies = F.when(is_sound, clicked + others).otherwise(1).cast("int")
    rows = frame.select("*", F.posexplode(F.array_repeat(F.lit(0), copies)).alias(_COPY, "__lsplm_nothing"))
    is_click = F.coalesce(F.col(_COPY) < clicked, F.lit(False))
    share = F.when(is_click, clicks / F.greatest(clicked, F.lit(1))).otherwise(
        (shown - clicks) / F.greatest(others, F.lit(1))
    )
    texts = (F.coalesce(F.col(name), F.lit("null")) for name in (_CLICKS, _SHOWN))
    weights = F.coalesce((as_double(_GIVEN) * share).cast("string"), F.col(_GIVEN))
    weights = F.when(is_sound, weights).otherwise(F.concat(F.lit(_FAULT), F.concat_ws(" and ", *texts)))

    def checked_survey(frame: DataFrame, roles: dict[str, Column]) -> Survey:
        found = take_survey(frame, roles)
        if found.bad_weight and found.bad_weight.text.startswith(_FAULT):
            raise InputError(
                f'{what}: "{label}" and "{impressions}" hold {found.bad_weight.text.removeprefix(_FAULT)}. Both must '
                "be whole numbers of 0 or more, with no more clicks than impressions."
            )
        if found.bad_weight:
            raise InputError(
                f'{what}: the weight "{weight}" is null, negative or no number. Give each row one of 0 or more.'
            )
        return found

    rows = rows.withColumns({_CLICKS: is_click, _GIVEN: weights})
    found = read_labels(rows, _CLICKS, _GIVEN, Classes(), what, checked_survey)
    return replace(found, frame=found.frame.drop(_CLICKS, _SHOWN, _GIVEN, _COPY, "__lsplm_nothing"))
