"""Rows that were left out, in words."""

_CAUSES = {"malformed": "malformed lines", "no_day": "rows without a day", "where": "rows that fail data.where"}


def describe_left_out(left_out: dict[str, int]) -> list[str]:
    """One sentence, or none."""
    parts = [f"{rows:,} {_CAUSES[cause]}" for cause, rows in left_out.items()]
    return [f"Left out: {', '.join(parts)}."] if parts else []
