"""The geometry of the report's line charts. The template draws them."""

import math
from dataclasses import dataclass
from datetime import date
from typing import Any

import numpy as np

LEFT, RIGHT, TOP, BOTTOM = 52, 388, 10, 220  # the plotting area, in a drawing of 400 by 260

Points = list[tuple[float, float]]


@dataclass(frozen=True)
class Chart:
    title: str
    x_title: str
    lines: list[tuple[str, str]]  # each one's name, and its points as SVG wants them
    x_ticks: list[tuple[float, str]]
    y_ticks: list[tuple[float, str]]


def chart(title: str, x_title: str, series: dict[str, Points]) -> Chart | None:
    """None if there is nothing to draw."""
    series = {name: [point for point in points if point[1] is not None] for name, points in series.items()}
    series = {name: points for name, points in series.items() if points}
    if not series:
        return None
    xs, ys = (_ticks(values) for values in zip(*(point for points in series.values() for point in points), strict=True))

    def place(x: float, y: float) -> tuple[float, float]:
        across, up = np.interp(x, (xs[0], xs[-1]), (LEFT, RIGHT)), np.interp(y, (ys[0], ys[-1]), (BOTTOM, TOP))
        return round(across, 1), round(up, 1)

    lines = [(name, " ".join("{},{}".format(*place(*point)) for point in points)) for name, points in series.items()]
    return Chart(
        title, x_title, lines, [(place(x, 0)[0], f"{x:g}") for x in xs], [(place(0, y)[1], f"{y:g}") for y in ys]
    )


def by_day(title: str, series: dict[str, dict[str, Any]]) -> Chart | None:
    """Each series has its values by date."""
    first = min((day for values in series.values() for day in values), default=None)
    if first is None:
        return None
    points: dict[str, Points] = {
        name: [((date.fromisoformat(day) - date.fromisoformat(first)).days, value) for day, value in values.items()]
        for name, values in series.items()
    }
    return chart(title, f"days after {first}", points)


def _ticks(values: tuple[float, ...]) -> list[float]:
    """Round numbers that span the values."""
    low = min(values)
    high = max(values)
    span = max(high - low, 1e-4 * abs(high)) or 1.0
    power = 10 ** math.floor(math.log10(span / 5))
    step = next(power * factor for factor in (1, 2, 5, 10) if power * factor >= span / 5.01)
    first = math.floor(low / step + 1e-6)
    return [step * number for number in range(first, max(math.ceil(high / step - 1e-6), first + 1) + 1)]
