"""Each window's sum, maximum or minimum, in far fewer passes than it has taps."""

from math import log2
from typing import Any

from cnn_cli.backends.devices import Array
from cnn_cli.geometry import Axis, Window

_PAIRWISE = {"sum": "add", "max": "maximum", "min": "minimum"}
_LONG = 32


def reduce_windows(xp: Any, how: str, block: Array, window: Window) -> Array:
    """`how` is sum, max or min: it is applied down the columns, and then along the rows."""
    for axis in window:
        block = _reduce_runs(xp, how, block, axis).swapaxes(0, 1)
    return block


def passes(axis: Axis) -> int:
    """The cost along one axis. Doubling cannot skip by the stride, so single taps may be faster."""
    doubling = int(log2(axis.size)) * axis.stride + axis.size.bit_count() - 1
    return min(doubling, axis.size - 1)


def _reduce_runs(xp: Any, how: str, values: Array, axis: Axis) -> Array:
    """Runs of 2, 4, 8... are built from shorter ones. Nothing is subtracted, so no NaN spreads."""
    doubles = passes(axis) < axis.size - 1
    if axis.size >= _LONG and not doubles:
        runs = xp.lib.stride_tricks.sliding_window_view(values, axis.span, axis=0)
        return getattr(runs[:: axis.stride, ..., :: axis.dilation], how)(axis=-1)
    combine, last_start = getattr(xp, _PAIRWISE[how]), len(values) - axis.span
    total, used, run = None, 0, 1
    while used < axis.size:
        left = (axis.size - used) // run
        for _ in range(left % 2 if doubles else left):
            part = values[used * axis.dilation :][: last_start + 1 : axis.stride]
            total, used = part if total is None else combine(total, part), used + run
        if used < axis.size:
            shift = run * axis.dilation
            values, run = combine(values[:-shift], values[shift:]), 2 * run
    return total
