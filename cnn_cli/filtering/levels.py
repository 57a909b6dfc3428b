"""How signed values become pixels without misleading."""

from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_cli.filtering.kernels import Kernel
from cnn_cli.filtering.strips import CPU_STRIP_VALUES, Frame
from cnn_cli.formats.picture import white
from cnn_cli.threads import in_order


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
        positive, negative = kernel.masses()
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


def value_span(frames: Sequence[Frame]) -> tuple[float, float]:
    """The least and greatest finite value that can be seen."""
    low, high = np.inf, -np.inf
    for frame in frames:
        seen = np.isfinite(frame.colours)
        if frame.has_alpha:
            seen &= frame.values[..., -1:] > 0
        if (values := frame.colours[seen]).size:
            low, high = min(low, float(values.min())), max(high, float(values.max()))
    return low, high


def to_pixels(frame: Frame, levels: Levels, threads: int) -> np.ndarray:
    """The frame as integers. NaN is black."""
    top, values = white(levels.dtype), frame.values
    pixels = np.empty(values.shape, levels.dtype)
    colours = frame.colours.shape[2]
    # An offset far from zero, as when stretching a narrow range, would cancel badly in float32.
    real = np.float64 if abs(levels.offset) > top else frame.real
    gain = np.asarray(levels.gain, real)
    step = max(CPU_STRIP_VALUES // values[0].size, 1)

    def convert(start: int) -> None:
        rows = slice(start, start + step)
        with np.errstate(all="ignore"):
            strip = np.multiply(values[rows, :, :colours], gain, dtype=real)
        if levels.offset:
            strip += real(levels.offset)
        if levels.absolute:
            np.abs(strip, out=strip)
        np.fmin(np.fmax(strip, 0, out=strip), top, out=strip)
        pixels[rows, :, :colours] = np.rint(strip, out=strip)
        if frame.has_alpha:
            pixels[rows, :, -1] = np.rint(values[rows, :, -1].clip(0, 1) * top)

    for _ in in_order(convert, range(0, len(values), step), threads):
        pass
    return pixels


def clipped_share(frame: Frame, levels: Levels) -> float:
    """Roughly how much of the frame lies beyond black or white."""
    sample = frame.colours[:: len(frame.values) // 61 + 1] * np.asarray(levels.gain, np.float64)
    return float(np.mean((sample < -0.5) | (sample > white(levels.dtype) + 0.5)))
