"""The figures of `lsplm evaluate` for a terminal."""

from collections.abc import Iterator, Sequence

from lsplm_spark.errors import printable
from lsplm_spark.metrics.segments import AllSegments, Evaluated, Values
from lsplm_spark.report.left_out import describe_left_out
from lsplm_spark.report.text import interval, number, table

_LARGEST = 20  # the segments that are shown if not all have their figures
_READING = (
    "All intervals hold at once, with 95% confidence.\nA value whose interval holds 1 may be off by chance alone."
)
_VERDICTS = {True: "model", False: "other", None: "cannot tell"}


def describe_evaluation(found: Evaluated, by: Sequence[str]) -> str:
    parts = [(["(all)"] * len(by), found)]
    segments = list((found.segments or {}).items())
    count = len(found.all_segments.values) if found.all_segments else 0
    parts += [(_named(values), each) for values, each in (segments[:_LARGEST] if count > len(segments) else segments)]
    names = list(vars(found.figures))
    names.insert(names.index("predicted_over_observed") + 1, "its 95% interval")
    tables = [table([*by, *names], [[*values, *_figures(each)] for values, each in parts])]
    if found.against:
        header = [*by, "metric", "model", "other", "difference", "95% interval", "better"]
        tables.append(table(header, [[*values, *row] for values, each in parts for row in _compared(each)]))
    if count > len(segments):
        tables.insert(0, f"The {_LARGEST} largest of {count:,} values:")
    if found.all_segments:
        tables.append(describe_worst(found.all_segments, by))
    warnings = [f"Warning: {printable(warning)}" for warning in found.warnings]
    return "\n\n".join([*tables, *describe_left_out(found.left_out), *warnings])


def describe_worst(found: AllSegments, by: Sequence[str]) -> str:
    heading = f"The worst calibrated of {len(found.values):,} values, by how surely they are off. {_READING}"
    rows = [
        [*_named(each.value), number(each.rows), number(each.predicted_over_observed), interval(each.low, each.high)]
        for each in found.worst_calibrated
    ]
    return "\n".join([heading, table([*by, "rows", "predicted_over_observed", "interval"], rows)])


def _named(values: Values | str | None) -> list[str]:
    return ["(null)" if value is None else value for value in (values if isinstance(values, tuple) else [values])]


def _figures(found: Evaluated) -> Iterator[str]:
    for name, value in vars(found.figures).items():
        yield number(value)
        if name == "predicted_over_observed":
            yield " to ".join(f"{end:.3f}" for end in found.calibration) if found.calibration else "-"


def _compared(found: Evaluated) -> list[list[str]]:
    assert found.against is not None
    rows = []
    for name, gap in found.against.differences.items():
        interval, verdict = "-", "too few sessions"
        if gap.low is not None and gap.high is not None:
            interval, verdict = f"{gap.low:+.4f} to {gap.high:+.4f}", _VERDICTS[found.against.is_better(name)]
        figures = (number(getattr(side, name)) for side in (found.figures, found.against.figures))
        rows.append([name, *figures, f"{gap.value:+.4f}", interval, verdict])
    return rows
