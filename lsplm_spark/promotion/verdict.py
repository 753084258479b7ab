"""What a check finds."""

from dataclasses import dataclass, field

from lsplm_spark.features.summaries.merging import field_by_field


@dataclass(frozen=True)
class Verdict:
    refusals: list[str] = field(default_factory=list)  # clauses, to be joined into one sentence
    warnings: list[str] = field(default_factory=list)  # whole sentences

    __add__ = field_by_field

    def on_day(self, day: str | None) -> "Verdict":
        """As one of several days' verdicts."""
        return Verdict([f"on {day}, {each}" for each in self.refusals], [f"{day}: {each}" for each in self.warnings])
