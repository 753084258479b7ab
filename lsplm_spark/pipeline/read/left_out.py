"""Rows of a source that a command does not use. They are always counted."""

from dataclasses import asdict, dataclass

from lsplm_spark.features.summaries.merging import field_by_field


@dataclass(frozen=True)
class LeftOut:
    malformed: int = 0  # lines of a text file
    no_day: int = 0
    where: int = 0  # rows that `data.where` does not select

    __add__ = field_by_field

    def to_json(self) -> dict[str, int]:
        return {cause: rows for cause, rows in asdict(self).items() if rows}
