"""Sliding a window over a frame a strip at a time, so that the work stays in the cache."""

from collections.abc import Callable, Iterable, Iterator
from itertools import pairwise
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.devices import Array, to_host
from cnn_cli.geometry import Axis, Pair, Window
from cnn_cli.io.files.contents import STRIP_VALUES
from cnn_cli.io.images.picture import check_growth
from cnn_cli.io.images.rows import LazyPixels, Pixels, copy, held, mapped, margin_of, step_of, whole

GPU_STRIP_VALUES = 1 << 25

Border = str | np.ndarray
"""A mode of numpy.pad that repeats pixels, or the value for each channel."""

Start = Callable[[Any], None]
"""Starts a launch of a tuned GPU kernel."""


class Engine(NamedTuple):
    xp: Any = np
    threads: int = 1
    card: int | None = None
    start: Start | None = None
    """None where the tuned GPU kernels cannot be used."""


class Frame(NamedTuple):
    values: Pixels
    """HxWxC, on the host."""
    has_alpha: bool = False
    """Whether the last channel is alpha, in 0-1."""
    is_picture: bool = False
    real: type[np.floating] = np.float64
    """The type to compute in."""
    white: float = 1
    largest: float = np.inf
    """A bound on the absolute values; infinite if they may include NaN or infinity."""
    most_opaque: float = 1
    is_printed: bool = False
    """Whether the result is text, where 0.1 + 0.2 - 0.3 should be 0."""

    @property
    def extent(self) -> Pair:
        return self.values.shape[0], self.values.shape[1]

    @property
    def colour_count(self) -> int:
        return self.values.shape[2] - self.has_alpha

    @property
    def shape(self) -> tuple[int, int, int]:
        """Without alpha."""
        return *self.extent, self.colour_count

    def mapped(self, change: Callable[..., Any], dtype: Any = None, channels: int = 0) -> "Frame":
        return self._replace(values=mapped(self.values, change, dtype, channels))

    def held(self, threads: int) -> "Frame":
        return self._replace(values=held(self.values, threads))

    def whole(self, threads: int) -> "Frame":
        return self._replace(values=whole(self.values, threads))


class PaddedFrame:
    """A frame with as much padding as its windows read, made only a few rows at a time."""

    def __init__(self, values: Pixels, window: Window, border: Border) -> None:
        if isinstance(border, str) and border == "wrap":
            # The first strip needs the last rows.
            values = whole(values)
        self.values, self.window, self.border = values, window, border
        height, width, channels = values.shape
        self.output = window.output((height, width))
        extent = [axis.reach(count) for axis, count in zip(window, self.output, strict=True)]
        check_growth("with its padding, the input", (*extent, channels), values.size)
        self._rows = self._sources(window.rows, height, extent[0])
        self._columns = self._sources(window.columns, width, extent[1])
        self.shape = (extent[0], extent[1], channels)

    def _sources(self, axis: Axis, length: int, reach: int) -> np.ndarray:
        """For each padded position, the input position that it copies; -1 for a constant."""
        sides = axis.before, max(reach - axis.before - length, 0)
        check_growth("with its padding, a side", (length + sum(sides),), length)
        places = np.arange(-sides[0], reach - sides[0])
        if not isinstance(self.border, str):
            return np.where((places >= 0) & (places < length), places, -1)
        if self.border == "edge":
            return np.minimum(np.maximum(places, 0), length - 1)
        mode: Any = self.border
        return np.pad(np.arange(length), sides, mode)[:reach]

    def block(self, rows: slice, columns: slice) -> np.ndarray:
        return next(self.blocks(rows, [columns], np.float64))

    def blocks(
        self, rows: slice, parts: Iterable[slice], dtype: Any, planar: bool = False
    ) -> Iterator[np.ndarray]:
        """The rows, for each range of columns. With `planar`, each channel is contiguous."""
        places, first = self._rows[rows], rows.start - self.window.rows.before
        picked: slice | np.ndarray = slice(None)
        if first >= 0 and first + len(places) <= len(self.values):
            source = self.values[first : first + len(places)]
        else:
            real = places[places >= 0]
            low, high = (real.min(), real.max()) if real.size else (0, 0)
            source, picked = self.values[low : high + 1], np.maximum(places - low, 0)
        for part in parts:
            columns, first = self._columns[part], part.start - self.window.columns.before
            shape = len(places), len(columns), self.shape[2]
            if planar:
                block = np.empty((shape[2], *shape[:2]), dtype).transpose(1, 2, 0)
            else:
                block = np.empty(shape, dtype)
            inside = source[picked, max(first, 0) : max(first + len(columns), 0)]
            left = min(max(-first, 0), len(columns))
            right = left + inside.shape[1]
            copy(block[:, left:right], inside)
            if isinstance(self.border, str):
                block[:, :left] = source[:, columns[:left]][picked]
                block[:, right:] = source[:, columns[right:]][picked]
            else:
                block[places < 0] = block[:, :left] = block[:, right:] = self.border
            yield block


class StripOperation(NamedTuple):
    """What is done to each strip."""

    compute: Callable[[Array], Array]
    takes: Any
    gives: Any
    """The types of a strip before and after."""
    channels: int
    values_per_output: int
    """How many values it keeps in memory for each pixel of the result."""
    least_rows: int = 1
    """Strips are a multiple of this high."""
    planar: bool = False


def slide(padded: PaddedFrame, work: StripOperation, engine: Engine) -> Pixels:
    """Apply `work`. The CPU computes rows as they are asked for; a GPU computes all of them now."""
    (height, width), (down, across) = padded.output, padded.window
    on_cpu, source = engine.xp is np, padded.values
    planar = on_cpu and (work.planar or across.stride > 1)
    strip_values = STRIP_VALUES if on_cpu else GPU_STRIP_VALUES

    def fetch(top: int, bottom: int) -> np.ndarray:
        rows = _read_by(down, top, bottom)
        # A wide picture or a tall kernel would make even one row of windows too large.
        values = max(
            (bottom - top) * width * work.values_per_output,
            (rows.stop - rows.start) * padded.shape[1] * padded.shape[2] // 2,
        )
        tiles = max(min(values // strip_values, padded.shape[1] // (2 * across.span), width), 1)
        edges = [width * index // tiles for index in range(tiles + 1)]
        parts = (_read_by(across, *each) for each in pairwise(edges))
        results = [
            to_host(work.compute(engine.xp.asarray(block)).astype(work.gives, copy=False))
            for block in padded.blocks(rows, parts, work.takes, planar)
        ]
        return results[0] if tiles == 1 else np.concatenate(results, axis=1)

    row_values = max(
        width * work.values_per_output, padded.shape[1] * padded.shape[2] * down.stride // 2
    )
    margin = (margin_of(source) + max(down.span - down.stride, 0)) // down.stride
    # Neighbouring strips overlap, and an earlier stage computes the overlap twice. Keep it small.
    least = max(2 * margin, step_of(source) // down.stride) if margin_of(source) else margin // 2
    least = max(least, work.least_rows, 1)
    step = max(strip_values // row_values, least)
    step -= step % work.least_rows
    rows = LazyPixels((height, width, work.channels), work.gives, fetch, source, step, margin)
    return rows if on_cpu else whole(rows)


def _read_by(axis: Axis, first: int, end: int) -> slice:
    """The padded positions under a run of windows."""
    return slice(first * axis.stride, first * axis.stride + axis.reach(end - first))


def along(axis: Axis, index: int, length: int) -> slice:
    """Where tap `index` falls for each window, on `length` inputs that the windows just cover."""
    start = index * axis.dilation
    return slice(start, start + length - axis.span + 1, axis.stride)


def tap(block: Array, window: Window, row: int, column: int) -> Array:
    """The value under one tap of every window."""
    height, width = block.shape[:2]
    return block[along(window.rows, row, height), along(window.columns, column, width)]
