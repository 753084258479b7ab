"""`lsplm train --check`: a configuration, tried on the first rows of its sources."""

import pickle
from collections.abc import Iterator
from contextlib import ExitStack
from dataclasses import dataclass, replace
from datetime import date
from functools import partial

import numpy as np
import pyarrow as pa
from pyspark.sql import SparkSession

from lsplm_spark.features.column import Kind
from lsplm_spark.features.counting import count_block, merge_counts
from lsplm_spark.features.encoder import Encoder
from lsplm_spark.features.packing import hash_batch
from lsplm_spark.features.pieces import batch_pieces
from lsplm_spark.features.plan import Hints
from lsplm_spark.features.scales import measure_columns
from lsplm_spark.features.working_columns import LABEL, SESSION, WEIGHT
from lsplm_spark.report.text import number, percent, table
from lsplm_spark.spark.names import by_place, find_all
from lsplm_spark.spark.tables.days import in_window, survey_days
from lsplm_spark.spark.tables.kinds import planner_of
from lsplm_spark.spark.tables.labelled import condition, label_rows
from lsplm_spark.spark.tables.sources import Source, open_source
from lsplm_spark.spark.tables.split import window_of, with_inputs
from lsplm_spark.workflows.parts.config import Config
from lsplm_spark.workflows.parts.run import open_store

_ROWS = 20_000


@dataclass(frozen=True)
class Found:
    name: str
    kind: Kind
    features: int
    missing: float  # the share of the rows


@dataclass(frozen=True)
class Checked:
    """What `--json` prints."""

    rows: int
    click_rate: float
    days: list[str]
    columns: list[Found]

    def describe(self) -> str:
        rows = [[each.name, each.kind, number(each.features), percent(each.missing)] for each in self.columns]
        days = f" The window is {self.days[0]} to {self.days[-1]}." if self.days else ""
        return (
            f"{table(['column', 'read as', 'features', 'missing'], rows)}\n\nThe configuration fits the first "
            f"{self.rows:,} rows, of which {percent(self.click_rate)} were clicked.{days} Nothing was trained."
        )


def check(spark: SparkSession, config: Config, day: date | None) -> Checked:
    spec, window = config.features, window_of(config.data, day)
    data = config.data.with_lists(spec.split)
    open_store(spark, config)
    with ExitStack() as cleanup:
        source = _first_rows(open_source(spark, data.train, data, window), config, data.train, cleanup)
        hints, window = Hints(source.is_text, data.ids), source.window
        planner = planner_of(source.frame, spec, hints)
        labelled = label_rows(replace(source, window=None), data, data.classes, data.train, planner.to_survey)
        encoder, frames = measure_columns(planner.plan(labelled.survey), labelled.survey, spec.bins), [labelled.frame]
        if data.validation:
            given = _first_rows(open_source(spark, data.validation, data, None), config, data.validation, cleanup)
            frames.append(label_rows(given, data, labelled.classes, data.validation, []).frame)
        narrow = [frame.select(*find_all(frame, spec.inputs), LABEL, WEIGHT, SESSION) for frame in frames]
        found = [
            by_place(each).mapInArrow(partial(_count, encoder, each.columns), "counts binary").collect()
            for each in narrow
        ]
    counts, rows = merge_counts([pickle.loads(row[0]) for row in found[0]]), labelled.survey.rows
    places, is_missing, size = counts["column"].to_numpy(), np.array(counts["text"].is_null()), len(encoder.columns)
    features, missing = (
        np.bincount(places, minlength=size),
        np.bincount(places, counts["count"].to_numpy() * is_missing, size),
    )
    columns = [
        Found(each.name, each.kind, int(features[at]), float(missing[at] / rows))
        for at, each in enumerate(encoder.columns)
    ]
    return Checked(
        rows, labelled.clicks / (labelled.clicks + labelled.others or 1), window.days() if window else [], columns
    )


def _first_rows(source: Source, config: Config, what: str, cleanup: ExitStack) -> Source:
    """Only the date column is read of all the window's rows."""
    frame, window = with_inputs(source, config.data, config.features, what).frame, source.window
    if window:
        survey_days(frame, window, what, {}, [])
    wanted = condition(frame, config.data, what)
    sample = frame.where(wanted & in_window(frame, window) if window else wanted).limit(_ROWS).cache()
    cleanup.callback(sample.unpersist)
    return replace(source, frame=sample)


def _count(encoder: Encoder, names: list[str], batches: Iterator[pa.RecordBatch]) -> Iterator[pa.RecordBatch]:
    for batch in batches:
        for piece in batch_pieces(encoder, batch.rename_columns(names), encoder.input_names(names)):
            yield pa.RecordBatch.from_pydict({"counts": [pickle.dumps(count_block(*hash_batch(encoder, piece), True))]})
