"""Axes whose domains are fixed from all the data, so that they hold still under a brush."""

import json
import math
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from typing import Any, Self

import altair as alt

from nestling.reports.tuning.results import Hyperparameter, format_value

WIDTH, HEIGHT = 330, 200
"""Of a panel that takes a third of the page."""
_MARGIN = 0.05
_LOG_RATIO = 30


@dataclass(frozen=True)
class AxisRange:
    """The domain of a linear or logarithmic axis."""

    low: float
    high: float
    log: bool = False

    @classmethod
    def of(cls, values: Iterable[float], log: bool | None = None) -> Self:
        """The values' range. By default it is logarithmic when a few large values would flatten the rest."""
        values = sorted(values) or [0, 1]
        low, high = values[0], values[-1]
        if log is None:
            log = low > 0 and high > low * _LOG_RATIO and high > 3 * values[len(values) // 2]
        if low == high:
            reach = abs(low) * _MARGIN or 1
            low, high = low - reach, high + reach
        return cls(low, high, log)

    def at(self, share: float) -> float:
        """The value that lies this share of the way along."""
        if self.log:
            return float(self.low * (self.high / self.low) ** share)
        return self.low + (self.high - self.low) * share

    def share(self, value: float) -> float:
        if self.log:
            return math.log(value / self.low) / math.log(self.high / self.low)
        return (value - self.low) / (self.high - self.low)

    def scale(self, start: float = -_MARGIN, end: float = 1 + _MARGIN, **options: Any) -> alt.Scale:
        domain = [self.at(start), self.at(end)]
        options |= {"type": "log"} if self.log else {"zero": False}
        return alt.Scale(domain=domain, nice=False, **options)

    def axis(self, title: str | None, **options: Any) -> alt.Axis:
        if title and self.log:
            title += " (log scale)"
        return alt.Axis(title=title, values=self._ticks(), format=".8~g", **options)

    def _ticks(self) -> list[float]:
        """Round values within the data's reach, so that none falls in the lane for missing results."""
        low, high = self.at(-_MARGIN / 2), self.at(1 + _MARGIN / 2)
        if self.log and high / low >= 8:
            powers = range(math.floor(math.log10(low)), math.ceil(math.log10(high)) + 1)
            steps = (1, 2, 5) if high / low < 300 else (1,)
            ticks = [float(f"{step}e{power}") for power in powers for step in steps]
        else:
            unit = 10.0 ** math.floor(math.log10((high - low) / 7))
            gap = next(unit * step for step in (1, 2, 5, 10, 20) if (high - low) / (unit * step) <= 7)
            ticks = [number * gap for number in range(math.floor(low / gap), math.ceil(high / gap) + 1)]
        return [tick for tick in ticks if low <= tick <= high]


def time_axis(field: str, milliseconds: Iterable[float], title: str) -> alt.X:
    """Times of day, in the reader's zone."""
    extent = AxisRange.of([edge for time in milliseconds for edge in (time - 500, time + 500)], log=False)
    days = (extent.high - extent.low) / 86_400_000
    pattern = (
        "%b %d" if days > 5 else "%b %d %H:%M" if days > 0.5 else "%H:%M" if days > 0.007 else "%H:%M:%S"
    )
    scale = alt.Scale(type="time", domain=[extent.at(-_MARGIN), extent.at(1 + _MARGIN)], nice=False)
    return alt.X(f"{field}:T", scale=scale, axis=alt.Axis(title=title, format=pattern, tickCount=5))


def position(parameter: Hyperparameter, value: float | str | None) -> float | None:
    """Where a value lies on `parameter_axis`."""
    if parameter.levels:
        return parameter.levels.index(value) if value in parameter.levels else None
    if value is None:
        return None
    return 1 - float(value) if parameter.scale == "reverse log" else float(value)


def parameter_axis(field: str, parameter: Hyperparameter) -> alt.X:
    if parameter.levels:
        return _category_axis(field, [format_value(level) for level in parameter.levels])
    if parameter.scale == "reverse log":
        extent = AxisRange.of([1 - bound for bound in parameter.bounds], log=True)
        axis = extent.axis(None, labelExpr="format(1 - datum.value, '.8~g')")
        return alt.X(f"{field}:Q", scale=extent.scale(reverse=True), axis=axis)
    extent = AxisRange.of(parameter.bounds, log=parameter.scale == "log")
    return alt.X(f"{field}:Q", scale=extent.scale(), axis=extent.axis(None))


def _category_axis(field: str, labels: Sequence[str]) -> alt.X:
    """Categories lie on a number line, where a density can be drawn beside each."""
    crowded = len(labels) > 3 and len(labels) * max(map(len, labels)) > 50
    axis = alt.Axis(
        title=None,
        values=list(range(len(labels))),
        labelExpr=f"{json.dumps(labels)}[datum.value]",
        labelAngle=-25 if crowded else 0,
        labelLimit=120 if crowded else WIDTH / len(labels) - 4,
        labelOverlap=False,
        grid=False,
    )
    return alt.X(f"{field}:Q", scale=alt.Scale(domain=[-0.5, len(labels) - 0.5], nice=False), axis=axis)
