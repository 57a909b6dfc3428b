"""How signed values become pixels without misleading."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cnn_cli.filtering.kernels import Kernel
from cnn_cli.filtering.strips import Frame
from cnn_cli.formats.picture import white
from cnn_cli.formats.rows import Rows, copy, each_strip, interleaved, mapped


class Display(NamedTuple):
    """What the kernels so far say about drawing their result, whatever the picture."""

    range: str = "clip"
    gain: float = 1
    """Brings a magnitude's black-to-white step back to white."""
    low: np.ndarray = np.zeros(1)
    high: np.ndarray = np.ones(1)
    """The bounds on each map, or on all, as multiples of white."""
    squashed: bool = False
    """Whether an activation has made 1 the level of white."""

    def after(self, kernel: Kernel, activation: str | None) -> "Display":
        if activation in ("sigmoid", "tanh"):
            return Display("offset" if activation == "tanh" else "clip", squashed=True)
        positive, negative = kernel.masses
        low, high = self.low, self.high
        if kernel.kind == "layer":
            low, high = low.min(keepdims=True), high.max(keepdims=True)
        if kernel.kind == "magnitude":
            step = float(positive[0])
            return Display("clip", self.gain / step, 0 * low, step * (high - low), self.squashed)
        return self._replace(
            range="offset" if kernel.signed else self.range,
            low=positive * low - negative * high,
            high=positive * high - negative * low,
        )

    def of_map(self, index: int) -> "Display":
        index = min(index, len(self.low) - 1)
        return self._replace(low=self.low[index : index + 1], high=self.high[index : index + 1])


class Levels(NamedTuple):
    """A pixel is the nearest level to value * gain + offset."""

    dtype: np.dtype
    gain: float | np.ndarray
    offset: float = 0
    absolute: bool = False


def choose_levels(
    range: str, display: Display, white_in: float, dtype: np.dtype, span: tuple[float, float]
) -> Levels:
    """`span` is the least and greatest value, which only `stretch` looks at."""
    top = white(dtype)
    gain = top / (1 if display.squashed else white_in)
    if range == "stretch":
        if span[0] >= span[1]:
            return Levels(dtype, 0, (top + 1) / 2)
        gain = top / (span[1] - span[0])
        return Levels(dtype, gain, -span[0] * gain)
    if range == "offset":
        bound = np.maximum(abs(display.low), abs(display.high))
        return Levels(dtype, gain / (2 * np.where(bound > 0, bound, 1)), (top + 1) / 2)
    return Levels(dtype, gain * display.gain, absolute=range == "abs")


def value_span(frames: Sequence[Frame], threads: int) -> tuple[float, float]:
    """The least and greatest finite value that can be seen."""
    low, high = np.inf, -np.inf
    for frame in frames:
        for least, most in each_strip(frame.values, partial(_strip_span, frame), threads):
            low, high = min(low, least), max(high, most)
    return low, high


def rounding_noise(frame: Frame) -> float:
    """How far apart the results for a flat white picture may lie."""
    is_rounded = frame.largest < np.inf and frame.values.dtype.kind == "f"
    return 8 * float(np.finfo(frame.real).eps) * frame.largest if is_rounded else 0


def _strip_span(frame: Frame, top: int, rows: np.ndarray) -> tuple[float, float]:
    values = rows[..., : frame.colour_count]
    if frame.has_alpha or frame.largest == np.inf:
        values = values[np.isfinite(values) & (rows[..., -1:] > 0 if frame.has_alpha else True)]
    return (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)


def to_pixels(frame: Frame, levels: Levels) -> Rows:
    """The frame as integers. NaN is black."""
    top, colours = white(levels.dtype), frame.colour_count
    # An offset far from zero, as when stretching a narrow range, would cancel badly in float32.
    real = np.float64 if abs(levels.offset) > top else frame.real
    gain = np.asarray(levels.gain, real)
    unchanged = bool((gain == 1).all()) and not (levels.offset or levels.absolute)

    def from_integers(rows: np.ndarray) -> np.ndarray:
        if not np.can_cast(rows.dtype, levels.dtype):
            rows = rows.clip(*np.array([0, min(top, np.iinfo(rows.dtype).max)], rows.dtype))
        return interleaved(rows, levels.dtype)

    def convert(rows: np.ndarray) -> np.ndarray:
        strip = rows[..., :colours].astype(real, copy=False)
        if not unchanged:
            strip = strip * gain
            strip += real(levels.offset)
        if levels.absolute:
            np.abs(strip, out=strip)
        strip = (np.fmax(strip, 0) if frame.largest == np.inf else strip).clip(0, top)
        pixels = np.empty(rows.shape, levels.dtype)
        copy(pixels[..., :colours], np.rint(strip, out=strip))
        if frame.has_alpha:
            pixels[..., -1] = np.rint(rows[..., -1].clip(0, 1) * top)
        return pixels

    is_whole = unchanged and frame.values.dtype.kind in "iu"
    return mapped(frame.values, from_integers if is_whole else convert, levels.dtype)


def clipped_share(colours: np.ndarray, levels: Levels) -> float:
    """Roughly how much of a strip lies beyond black or white."""
    sample = colours[:: len(colours) // 4 + 1] * np.asarray(levels.gain, np.float32)
    beyond = (sample < -0.5) | (sample > white(levels.dtype) + 0.5)
    return np.count_nonzero(beyond) / beyond.size
