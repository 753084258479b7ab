"""Rows of a source that a command does not use. They are always counted."""

from dataclasses import asdict, dataclass

from lsplm_spark.errors import InputError
from lsplm_spark.features.merging import field_by_field

_MOST = 0.1  # of the rows that should get a score


@dataclass(frozen=True)
class LeftOut:
    malformed: int = 0  # lines of a text file
    no_day: int = 0
    where: int = 0  # rows that `data.where` does not select

    __add__ = field_by_field

    def to_json(self) -> dict[str, int]:
        return {cause: rows for cause, rows in asdict(self).items() if rows}

    def require_few(self, what: str, lines: int, rows: int) -> None:
        """Scores for a part of a source must not replace those for all of it.

        A text file has `lines` sound ones, of any day, and `rows` are to be scored.
        """
        if self.malformed > _MOST * (self.malformed + lines):
            raise InputError(
                f"{what}: {self.malformed:,} of {self.malformed + lines:,} lines are malformed and would get no score. "
                "Mend the file, or check data.options and data.columns."
            )
        if self.no_day > _MOST * (self.no_day + rows):
            raise InputError(
                f"{what}: {self.no_day:,} of {self.no_day + rows:,} rows have no day and would get no score. Fill the "
                "date column, or leave them out with a sql: source."
            )
