"""The activation functions and their slopes, for NumPy and CuPy."""

import math
from collections.abc import Callable
from typing import Any

from cnn_cli.backends.devices import Array

DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)


def activation(xp: Any, name: str, x: Array) -> tuple[Array, Callable[[], Array]]:
    """The function's values at `x`, and a function that gives its slopes there."""
    if name == "relu":
        return xp.maximum(x, 0), lambda: x > 0
    if name == "tanh":
        y = xp.tanh(x)
        return y, lambda: 1 - y * y
    if name == "gelu":
        bell = xp.exp(-0.5 * x * x)
        tail = normal_tail(xp.abs(x), bell)
        below = xp.where(x > 0, 1 - tail, tail)
        return x * below, lambda: below + x * bell * DENSITY_AT_ZERO
    gate = 0.5 + 0.5 * xp.tanh(0.5 * x)
    if name == "sigmoid":
        return gate, lambda: gate * (1 - gate)
    return x * gate, lambda: gate * (1 + x * (1 - gate))


def normal_tail(distance: Any, bell: Any) -> Any:
    """The normal distribution's mass beyond `distance`, given `bell` = exp(-distance^2 / 2).

    NumPy has no erf. This is Abramowitz and Stegun's 26.2.17, good to 7.5e-8.
    """
    t = 1 / (1 + 0.2316419 * distance)
    series = 0.319381530 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    return DENSITY_AT_ZERO * bell * t * series
