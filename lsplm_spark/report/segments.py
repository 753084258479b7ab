"""The figures of `lsplm evaluate` for a terminal."""

from lsplm_spark.errors import printable
from lsplm_spark.metrics.segments import Evaluated
from lsplm_spark.report.left_out import describe_left_out
from lsplm_spark.report.text import number, table

_LOWER_IS_BETTER = "logloss", "normalised_entropy"


def describe_evaluation(found: Evaluated, by: str | None) -> str:
    parts = [
        ("(all)", found),
        *(("(null)" if value is None else value, each) for value, each in (found.segments or {}).items()),
    ]
    first = 0 if by else 1  # the column of the segments' values
    rows = [[value, *map(number, vars(each.figures).values())][first:] for value, each in parts]
    tables = [table([by or "", *vars(found.figures)][first:], rows)]
    if found.against:
        header = [by or "", "metric", "model", "other", "difference", "95% interval", "better"]
        tables.append(
            table(header[first:], [[value, *row][first:] for value, each in parts for row in _compared(each)])
        )
    warnings = [f"Warning: {printable(warning)}" for warning in found.warnings]
    return "\n\n".join([*tables, *describe_left_out(found.left_out), *warnings])


def _compared(found: Evaluated) -> list[list[str]]:
    assert found.against is not None
    rows = []
    for name, gap in found.against.differences.items():
        interval, verdict = "-", "too few sessions"
        if gap.low is not None and gap.high is not None:
            interval = f"{gap.low:+.4f} to {gap.high:+.4f}"
            winner = (gap.value < 0) == (name in _LOWER_IS_BETTER)
            verdict = "cannot tell" if gap.low <= 0 <= gap.high else "model" if winner else "other"
        figures = (number(getattr(side, name)) for side in (found.figures, found.against.figures))
        rows.append([name, *figures, f"{gap.value:+.4f}", interval, verdict])
    return rows
