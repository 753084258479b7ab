"""One source's rows on their way to the encoder, in an order that suits their draws and their sessions."""

import logging
from dataclasses import dataclass, replace

from lsplm_spark.engines.interface import Batches, Table
from lsplm_spark.features.summaries.survey import Survey
from lsplm_spark.features.working_columns import DAY, IMPRESSIONS, LABEL, SESSION
from lsplm_spark.pipeline.read.draws import Dealer
from lsplm_spark.pipeline.read.reader import RowReader

log = logging.getLogger(__name__)

_WORTHWHILE = 1.5  # rows a group
_HUGE = 10_000  # a session with more rows is cut, so that no task gets it whole


@dataclass(frozen=True)
class Interpreter:
    reader: RowReader
    dealer: Dealer

    def __call__(self, batches: Batches) -> Batches:
        return self.dealer.deal(self.reader.read(batches))


@dataclass(frozen=True)
class Stream:
    table: Table
    interpret: Interpreter
    survey: Survey

    def arranged(self, shares_features: bool) -> "Stream":
        """In an order that a lost executor does not change, with a shuffle only where one is needed."""
        table, dealer, sessions = self.table, self.interpret.dealer, self.survey.sessions
        tasks = table.engine.shuffle_tasks(self.survey.rows)
        if not dealer.has_sessions:
            # A label or a day may be spelt in several ways, and the order must not depend on which.
            spelt_freely = [DAY] if IMPRESSIONS in table.schema.names else [DAY, LABEL]
            order = [name for name in table.schema.names if name not in (*dealer.drawn_by, *spelt_freely)]
            return replace(self, table=table.with_equal_rows_together(dealer.drawn_by, order, tasks))
        if not (shares_features and sessions):
            return self if table.in_fixed_order else replace(self, table=table.grouped(None, [], tasks))
        if _WORTHWHILE * sessions.distinct <= sessions.rows < _WORTHWHILE * sessions.runs:
            log.info(
                "The rows of a session are scattered, so they are shuffled. A log stored by session skips this step."
            )
        elif table.in_fixed_order:
            return self
        huge = [key for key, rows in sessions.large.items() if rows > _HUGE]
        return replace(self, table=table.grouped(SESSION, huge, tasks))
