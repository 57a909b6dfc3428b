"""Sliding a window over a frame a strip at a time, so that the work stays in the cache."""

from collections.abc import Callable
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.devices import Array, to_host
from cnn_cli.errors import CnnError
from cnn_cli.geometry import Axis, Pair, Window, by
from cnn_cli.threads import in_order

CPU_STRIP_VALUES = 1 << 17
GPU_STRIP_VALUES = 1 << 25
# A padded input or a result may hold this many times the input's values, and this many more.
GROWTH, ALLOWANCE = 64, 1 << 27

Border = str | np.ndarray
"""A mode of numpy.pad that repeats pixels, or the value for each channel."""


class Engine(NamedTuple):
    xp: Any = np
    threads: int = 1

    @property
    def strip_values(self) -> int:
        return CPU_STRIP_VALUES if self.xp is np else GPU_STRIP_VALUES


class Frame(NamedTuple):
    values: np.ndarray
    """HxWxC, on the host."""
    has_alpha: bool = False
    """Whether the last channel is alpha, in 0-1."""
    is_picture: bool = False
    real: type[np.floating] = np.float64
    """The type to compute in."""
    white: float = 1

    @property
    def extent(self) -> Pair:
        return self.values.shape[0], self.values.shape[1]

    @property
    def colours(self) -> np.ndarray:
        return self.values[..., :-1] if self.has_alpha else self.values


class Padded:
    """A frame with as much padding as its windows read, made only a few rows at a time."""

    def __init__(self, values: np.ndarray, window: Window, border: Border) -> None:
        self.values, self.window, self.border = values, window, border
        height, width, channels = values.shape
        self.output = window.output((height, width))
        extent = [axis.reach(count) for axis, count in zip(window, self.output, strict=True)]
        check_growth("with its padding, the input", (*extent, channels), values.size)
        self._rows = self._sources(window.rows, height, extent[0])
        self._columns = self._sources(window.columns, width, extent[1])
        self.shape = (extent[0], extent[1], channels)

    def _sources(self, axis: Axis, length: int, reach: int) -> np.ndarray:
        """For each padded position, the one it copies; -1 if it holds a constant."""
        sides = axis.before, max(reach - axis.before - length, 0)
        check_growth("with its padding, a side", (length + sum(sides),), length)
        if isinstance(self.border, str):
            mode: Any = self.border
            return np.pad(np.arange(length), sides, mode)[:reach]
        return np.pad(np.arange(length), sides, constant_values=-1)[:reach]

    def rows(self, top: int, bottom: int, dtype: Any) -> np.ndarray:
        rows, columns = self._rows[top:bottom], self._columns
        first = top - self.window.rows.before
        inside = first >= 0 and first + len(rows) <= len(self.values)
        source = self.values[first : first + len(rows)] if inside else self.values[rows]
        block = np.empty((len(rows), *self.shape[1:]), dtype)
        left = min(self.window.columns.before, len(columns))
        right = min(left + source.shape[1], len(columns))
        block[:, left:right] = source[:, : right - left]
        block[:, :left], block[:, right:] = source[:, columns[:left]], source[:, columns[right:]]
        if not isinstance(self.border, str):
            block[rows < 0] = block[:, :left] = block[:, right:] = self.border
        return block


def check_growth(what: str, shape: tuple[int, ...], input_values: int) -> None:
    count, limit = int(np.prod(shape, dtype=object)), GROWTH * input_values + ALLOWANCE
    if count > limit:
        raise CnnError(
            f"{what} would be {by(shape)}: {count:,} values, and the limit is {limit:,}",
            "Use less padding or dilation, or a smaller kernel.",
        )


def slide(
    padded: Padded,
    compute: Callable[[Array], Array],
    dtype: Any,
    engine: Engine,
    values_per_output: int,
    least_rows: int = 1,
) -> np.ndarray:
    """Join what `compute` makes of each strip, which it gets as `dtype` on the device."""
    (height, width), down = padded.output, padded.window.rows
    row_values = max(width * values_per_output, down.stride * padded.shape[1] * padded.shape[2])
    step = max(engine.strip_values // row_values, least_rows)

    def strip(top: int) -> np.ndarray:
        start = top * down.stride
        block = padded.rows(start, start + down.reach(min(step, height - top)), dtype)
        with np.errstate(all="ignore"):
            return to_host(compute(engine.xp.asarray(block)))

    tops = range(0, height, step)
    strips = in_order(strip, tops, engine.threads if engine.xp is np else 1)
    first = next(strips)
    result = np.empty((height, *first.shape[1:]), first.dtype)
    result[:step] = first
    for top, values in zip(tops[1:], strips, strict=True):
        result[top : top + step] = values
    return result


def along(axis: Axis, index: int, length: int) -> slice:
    """Where tap `index` falls for each window, on `length` inputs that the windows just cover."""
    start = index * axis.dilation
    return slice(start, start + length - axis.span + 1, axis.stride)


def tap(block: Array, window: Window, row: int, column: int) -> Array:
    """The value under one tap of every window."""
    height, width = block.shape[:2]
    return block[along(window.rows, row, height), along(window.columns, column, width)]
