"""`lsplm recommend`: each user's best items."""

import logging
from contextlib import ExitStack
from dataclasses import dataclass, replace

import pyarrow as pa

from lsplm_spark.config.data import Data
from lsplm_spark.config.window import DayRange
from lsplm_spark.engines.interface import Batches, Engine, Table
from lsplm_spark.features.values.fields import spelt
from lsplm_spark.location import Location
from lsplm_spark.metrics.score_check import CATALOGUE, judge_columns
from lsplm_spark.metrics.verdict import Verdict
from lsplm_spark.model.artifact import Artifact
from lsplm_spark.pipeline.read.columns import narrowed
from lsplm_spark.pipeline.read.days import rows_of
from lsplm_spark.pipeline.read.sources import Source, open_source, read_source
from lsplm_spark.pipeline.score import recommending
from lsplm_spark.pipeline.score.coverage import require_coverage
from lsplm_spark.pipeline.score.monitor import count_values
from lsplm_spark.pipeline.write.overlap import refuse_overlap, refuse_reading
from lsplm_spark.pipeline.write.staging import check_target, staged
from lsplm_spark.workflows.parts.delivery import Delivery, Output, deliver, yardstick_of
from lsplm_spark.workflows.parts.request import Request, open_request

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Choice:
    items: str
    key: str
    top: int
    exclude: str | None = None
    keep: list[str] | None = None


def recommend(engine: Engine, request: Request, choice: Choice, output: Output) -> Delivery:
    """The request's input holds the users."""
    for address in (request.input, choice.items):
        refuse_overlap(engine, output.address, address)
    folder, model, data, day = open_request(engine, request)
    check_target(engine, output.address, day)
    if data.is_headless and not {"columns", "options"} & set(request.data or {}):  # that was the log's layout
        data = data.model_copy(update={"columns": [], "options": {}})
    named = [*(column.name for column in model.encoder.inputs), choice.key, choice.exclude]
    users = _read(engine, request.input, data, day, output, None if choice.keep is None else named + choice.keep)
    items = _read(engine, choice.items, data, day, output, named)
    dated, keep = users.table, choice.keep
    if day:
        dated = dated if spelt(day.column, dated.schema.names) else _with_day(dated, day)
        keep = keep if keep is None or spelt(day.column, keep) else [*keep, day.column]
    best = recommending.recommend(dated, items.table, model, choice.key, choice.top, choice.exclude, keep)
    with ExitStack() as cleanup:
        best = best.kept(cleanup)
        part = staged(best, best.count(), output.address, day)
        verdict = _judge(dated, items.table, folder, model, day)
        return deliver([part], output, folder.name, verdict, users.left_out + items.left_out)


def _read(
    engine: Engine, address: str, data: Data, day: DayRange | None, output: Output, wanted: list[str | None] | None
) -> Source:
    """A table without the date column holds for every day. With a day, only the `wanted` columns are read, or all."""
    source = open_source(engine, address, data, None)
    if day and spelt(day.column, source.table.schema.names):
        log.info("Reading the rows of %s with %s = %s.", address, day.column, day.last)
        source = read_source(engine, address, data, day)
    refuse_reading(source.table, output.address)
    if day and wanted and (narrow := narrowed(source.table, [*wanted, day.column])).schema:
        source = replace(source, table=narrow)
    source = replace(source, table=rows_of(source.table, source.window))
    if source.left_out.to_json():
        require_coverage(source, source.table.count(), data)
    return source


def _with_day(users: Table, day: DayRange) -> Table:
    def add_day(_: int, batches: Batches) -> Batches:
        return (batch.append_column(day.column, pa.repeat(day.days()[0], len(batch))) for batch in batches)

    return users.map_rows(add_day, range(len(users.schema)), pa.schema({day.column: pa.string()}))


def _judge(users: Table, items: Table, folder: Location, model: Artifact, day: DayRange | None) -> Verdict:
    """The best items' scores are not like those of a log, so only the columns are judged."""
    seen, run = yardstick_of(folder, model)
    verdict = Verdict()
    for table, encoder in zip((users, items), recommending.encoders_by_table(users, items, model), strict=True):
        if encoder.columns and (counts := count_values(table, encoder, seen, run.ranges)):
            verdict += judge_columns(encoder, run, day.days()[0] if day else None, counts, CATALOGUE)
    return verdict
