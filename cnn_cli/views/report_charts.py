"""Where the lines and ticks of the report's charts go, in hundredths of their width and height."""

import math
from collections.abc import Callable, Mapping, Sequence
from typing import NamedTuple

import numpy as np

Series = Mapping[int, float]
"""A value for some of the epochs."""

_MOST_POINTS = 120
_MOST_DOTS = 15
_LEAST_LOGGED = 1e-12


class Line(NamedTuple):
    name: str
    points: str
    """As an SVG polyline takes them."""
    dots: list[tuple[float, float]]
    last: float


class Chart(NamedTuple):
    lines: list[Line]
    across: list[tuple[float, str]]
    down: list[tuple[float, str]]
    """Each tick's place and text."""


def chart(series: Mapping[str, Series], style: str = "g", log: bool = False) -> Chart | None:
    """Lines on shared axes, whose ticks are formatted by `style`. None if nothing is finite."""
    finite = {
        name: {epoch: value for epoch, value in values.items() if math.isfinite(value)}
        for name, values in series.items()
    }
    drawn = {name: values for name, values in finite.items() if values}
    if not drawn:
        return None
    height: Callable[[float], float] = _logarithm if log else float
    epochs = sorted({epoch for values in drawn.values() for epoch in values})
    levels = [height(value) for values in drawn.values() for value in values.values()]
    ticks = _ticks(min(levels), max(levels), least_step=1 if log else 0.001)
    x, y = _scale(epochs[0], epochs[-1]), _scale(ticks[-1], ticks[0])
    lines = []
    for name, values in drawn.items():
        points = _thinned([(x(epoch), y(height(value))) for epoch, value in values.items()])
        dots = points if len(epochs) <= _MOST_DOTS and not log else points[-1:]
        path = " ".join(f"{across:g},{down:g}" for across, down in points)
        lines.append(Line(name, path, dots, values[max(values)]))
    marked = [it for it in _ticks(epochs[0], epochs[-1], 1) if epochs[0] <= it <= epochs[-1]]
    return Chart(
        lines,
        [(x(epoch), f"{epoch:,.0f}") for epoch in marked],
        [(y(tick), format(10**tick if log else tick, style).replace(".0%", "%")) for tick in ticks],
    )


def _logarithm(value: float) -> float:
    return math.log10(max(value, _LEAST_LOGGED))


def _ticks(low: float, high: float, least_step: float) -> list[float]:
    """At least two round numbers that enclose `low` and `high`."""
    rough = max((high - low) / 5, least_step)
    power = 10.0 ** math.floor(math.log10(rough))
    step = next(power * each for each in (1, 2, 5, 10) if power * each >= rough)
    first, last = math.floor(round(low / step, 6)), math.ceil(round(high / step, 6))
    # A flat line is drawn along the top, so that no accuracy's tick is above 100%.
    first -= first == last != 0
    return [index * step for index in range(first, max(last, first + 1) + 1)]


def _scale(start: float, end: float) -> Callable[[float], float]:
    return lambda value: round(100 * abs((value - start) / (end - start or 1)), 1)


def _thinned(points: Sequence[tuple[float, float]]) -> list[tuple[float, float]]:
    """The ends, and each stretch's highest and lowest point, so that a spike is never lost."""
    if len(points) <= _MOST_POINTS:
        return list(points)
    kept = {0, len(points) - 1}
    for stretch in np.array_split(np.arange(len(points)), _MOST_POINTS // 2):
        kept |= {pick(stretch, key=lambda index: points[index][1]) for pick in (min, max)}
    return [points[index] for index in sorted(kept)]
