"""Where the marks of a blob's line chart go."""

import math
from dataclasses import dataclass
from typing import NamedTuple

WIDTH, HEIGHT = 360, 150
LEFT, RIGHT, TOP, BOTTOM = 52, 348, 10, 126


class Point(NamedTuple):
    epoch: int
    value: float
    x: float
    y: float


@dataclass(frozen=True)
class Chart:
    points: list[Point]
    levels: list[tuple[float, float]]  # the value and the y of each grid line
    labelled: list[Point]  # those whose epoch is written under the axis


def chart_of(series: dict[int, float]) -> Chart:
    values = {epoch: value for epoch, value in sorted(series.items()) if abs(value) < 1e300}  # false for NaN too
    if not values:
        return Chart([], [], [])
    levels = _levels(min(values.values()), max(values.values()))
    first, last = min(values), max(values)

    def y_of(value: float) -> float:
        return round(BOTTOM - (BOTTOM - TOP) * (value - levels[0]) / (levels[-1] - levels[0]), 1)

    def x_of(epoch: int) -> float:
        return round(LEFT + (RIGHT - LEFT) * ((epoch - first) / (last - first) if last > first else 0.5), 1)

    points = [Point(epoch, value, x_of(epoch), y_of(value)) for epoch, value in values.items()]
    return Chart(points, [(level, y_of(level)) for level in levels], points[:: math.ceil(len(points) / 8)])


def _levels(low: float, high: float) -> list[float]:
    """A few round values that span the range."""
    if high - low <= max(abs(high) * 1e-3, 1e-300):  # labels have four digits, and could not tell these apart
        margin = max(abs(high) * 1e-2, 1e-300) if high else 1
        low, high = low - margin, high + margin
    rough = (high - low) / 4
    unit = 10.0 ** math.floor(math.log10(rough))
    step = next(unit * factor for factor in (1, 2, 5, 10) if unit * factor >= rough * 0.999)
    return [index * step for index in range(math.floor(low / step), math.ceil(high / step) + 1)]
