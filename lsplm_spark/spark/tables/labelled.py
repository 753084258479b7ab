"""A source's rows as `[data]` selects and labels them, checked in one narrow read."""

from dataclasses import replace

from pyspark.errors import AnalysisException
from pyspark.sql import Column, DataFrame
from pyspark.sql import functions as F

from lsplm_spark.errors import InputError
from lsplm_spark.features.survey import Survey
from lsplm_spark.features.working_columns import SESSION, USER
from lsplm_spark.spark.failures import first_line
from lsplm_spark.spark.names import find, hash_of, with_fields
from lsplm_spark.spark.tables.counts import read_counts
from lsplm_spark.spark.tables.days import in_window, survey_days
from lsplm_spark.spark.tables.labels import Classes, Labelled, read_labels
from lsplm_spark.spark.tables.settings import Data
from lsplm_spark.spark.tables.sources import Source
from lsplm_spark.spark.tables.survey import survey


def condition(frame: DataFrame, data: Data, what: str) -> Column:
    try:
        frame.where(wanted := F.expr(data.where or "true"))
    except AnalysisException as error:
        raise InputError(f"data.where does not fit {what}: {first_line(error)}") from None
    return wanted


def label_rows(source: Source, data: Data, classes: Classes, what: str, numeric: list[str]) -> Labelled:
    """The window's rows that pass `data.where`, with LABEL, WEIGHT, SESSION and USER. It surveys `numeric` too."""
    frame, window, wanted = (
        with_fields(source.frame, data.roles.values()),
        source.window,
        condition(source.frame, data, what),
    )

    def take_survey(frame: DataFrame, roles: dict[str, Column]) -> Survey:
        roles = roles | {"session": hash_of(F.col(SESSION))}
        if window:  # a day counts as loaded even if `data.where` leaves none of its rows
            return survey_days(frame, window, what, roles | {"wanted": wanted}, numeric)
        return survey(frame.where(wanted), roles, numeric)

    names = {SESSION: data.session, USER: data.user or data.session}
    ids = {key: (find(frame, name) if name else F.lit(None)).cast("string") for key, name in names.items()}
    frame = frame.withColumns(ids)
    if data.impressions:
        labelled = read_counts(frame, data.label, data.impressions, data.weight, what, take_survey)
    else:
        labelled = read_labels(frame, data.label, data.weight, classes, what, take_survey)
    inside = in_window(frame, window) if window else F.lit(True)
    left_out = source.left_out  # the survey counts the copies of an aggregated row, so these take a read of their own
    if window and None in labelled.survey.days.totals:
        left_out = replace(left_out, no_day=frame.where(find(frame, window.column).isNull()).count())
    if data.where:
        left_out = replace(left_out, where=frame.where(inside).count() - frame.where(inside & wanted).count())
    return replace(labelled, frame=labelled.frame.where(wanted & inside), left_out=left_out)
