"""Choosing how a filter's results, which may be negative or past white, are drawn as pixels."""

from collections.abc import Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cnn_cli.filtering.convolution import Convolution
from cnn_cli.filtering.kernels.parsing import Kernel
from cnn_cli.filtering.strips import Frame
from cnn_cli.io.images.picture import white
from cnn_cli.io.images.rows import LazyPixels, copy, each_strip, interleaved, mapped


class Display(NamedTuple):
    """How to draw a chain's result. It follows from the kernels alone, not from the picture."""

    range: str = "clip"
    """One of --range's words, or "fit": zero is black and the greatest possible value white."""
    gain: float = 1
    """Scales a gradient's magnitude so that an edge from black to white is drawn as white."""
    low: np.ndarray = np.zeros(1)
    high: np.ndarray = np.ones(1)
    """The bounds on each map, or on all, as multiples of white."""
    squashed: bool = False
    """Whether an activation has made 1 the level of white."""
    can_be_negative: bool = False
    """Whether it can lie below `black`."""
    black: np.ndarray = np.zeros(1)
    """What a black picture gives in each map, or in all, before any bias."""

    def after(self, stage: Convolution, kernel: Kernel) -> "Display":
        """The display after one more stage, whose weights for this input are in `kernel`."""
        subtracts = kernel.kind != "magnitude" and (self.can_be_negative or kernel.masses[1].any())
        is_signed = bool(subtracts or stage.scale < 0 or min(kernel.bias) < 0)
        if stage.activation in ("sigmoid", "tanh"):
            if stage.activation == "tanh" and (is_signed or self.black.min() < 0):
                return Display("offset", squashed=True, can_be_negative=True)
            return Display(squashed=True)
        shown = self._weighted(kernel)._replace(can_be_negative=is_signed)
        if stage.activation == "relu":
            shown = shown._replace(low=0 * shown.low, high=shown.bound, can_be_negative=False)
            shown = shown._replace(black=shown.black.clip(min=0))
        if shown.range != "offset" or shown.can_be_negative:
            return shown
        # A weighted mean, such as of red, green and blue, is on the input's own scale.
        is_mean = not is_signed and shown.high.max() < 1.011
        return shown._replace(range="clip" if is_mean else "fit")

    def _weighted(self, kernel: Kernel) -> "Display":
        positive, negative = kernel.masses
        low, high = self.low, self.high
        if kernel.kind == "layer":
            low, high = low.min(keepdims=True), high.max(keepdims=True)
        if kernel.kind == "magnitude":
            step = float(positive[0])
            return Display("clip", self.gain / step, 0 * low, step * (high - low), self.squashed)
        sums = kernel.weights.sum(axis=(2, 3)) * self.black
        return self._replace(
            range="offset" if kernel.signed else self.range,
            low=positive * low - negative * high,
            high=positive * high - negative * low,
            black=sums.sum(axis=1) if kernel.kind == "layer" else sums[0],
        )

    @property
    def bound(self) -> np.ndarray:
        return np.maximum(abs(self.low), abs(self.high))

    def of_map(self, index: int) -> "Display":
        def own(values: np.ndarray) -> np.ndarray:
            return values[[min(index, len(values) - 1)]]

        return self._replace(low=own(self.low), high=own(self.high), black=own(self.black))


class Quantizer(NamedTuple):
    """Turns a value into the integer pixel that is nearest to value * gain + offset."""

    dtype: np.dtype
    gain: float | np.ndarray
    offset: float | np.ndarray = 0
    absolute: bool = False

    def pixels(self, frame: Frame) -> LazyPixels:
        """The frame as integers. NaN is black."""
        top, colours = white(self.dtype), frame.colour_count
        # An offset far from zero, as when stretching a narrow range, would cancel badly in float32.
        real = np.float64 if np.abs(self.offset).max() > top else frame.real
        gain, offset = np.asarray(self.gain, real), np.asarray(self.offset, real)
        unchanged = bool((gain == 1).all()) and not (offset.any() or self.absolute)

        def from_integers(rows: np.ndarray) -> np.ndarray:
            if not np.can_cast(rows.dtype, self.dtype):
                rows = rows.clip(*np.array([0, min(top, np.iinfo(rows.dtype).max)], rows.dtype))
            return interleaved(rows, self.dtype)

        def convert(rows: np.ndarray) -> np.ndarray:
            strip = rows[..., :colours].astype(real, copy=False)
            if not unchanged:
                strip = strip * gain
                strip += offset
            if self.absolute:
                np.abs(strip, out=strip)
            strip = (np.fmax(strip, 0) if frame.largest == np.inf else strip).clip(0, top)
            pixels = np.empty(rows.shape, self.dtype)
            copy(pixels[..., :colours], np.rint(strip, out=strip))
            if frame.has_alpha:
                pixels[..., -1] = np.rint(rows[..., -1].clip(0, 1) * top)
            return pixels

        is_whole = unchanged and frame.values.dtype.kind in "iu"
        return mapped(frame.values, from_integers if is_whole else convert, self.dtype)

    def clipped_share(self, colours: np.ndarray) -> float:
        """Roughly how much of a strip lies beyond black or white."""
        sample = colours[:: len(colours) // 4 + 1] * np.asarray(self.gain, np.float32)
        sample += np.asarray(self.offset, np.float32)
        beyond = (sample < -0.5) | (sample > white(self.dtype) + 0.5)
        return np.count_nonzero(beyond) / beyond.size


def choose_quantizer(
    range: str, display: Display, scale: float, dtype: np.dtype, span: tuple[float, float]
) -> Quantizer:
    """`scale` is from the input's black to its white. Only `stretch` looks at `span`."""
    top = white(dtype)
    if range == "stretch":
        if span[0] >= span[1]:
            return Quantizer(dtype, 0, (top + 1) / 2)
        gain = top / (span[1] - span[0])
        return Quantizer(dtype, gain, -span[0] * gain)
    gain, black = top / (1 if display.squashed else scale), display.black
    if range in ("offset", "fit"):
        gains = gain / np.where(display.bound > 0, display.bound, 1)
        if range == "fit":
            return Quantizer(dtype, gains, -black * gains)
        return Quantizer(dtype, gains / 2, (top + 1 - black * gains) / 2)
    return Quantizer(dtype, gain * display.gain, -black * gain * display.gain, range == "abs")


def value_span(frames: Sequence[Frame], threads: int) -> tuple[float, float]:
    """The least and greatest finite value that can be seen."""
    spans = [it for f in frames for it in each_strip(f.values, partial(_strip_span, f), threads)]
    lows, highs = zip((np.inf, -np.inf), *spans, strict=True)
    return min(lows), max(highs)


def rounding_noise(frame: Frame) -> float:
    """How much rounding may make the results for a flat white picture differ from each other."""
    is_rounded = frame.largest < np.inf and frame.values.dtype.kind == "f"
    return 8 * float(np.finfo(frame.real).eps) * frame.largest if is_rounded else 0


def _strip_span(frame: Frame, top: int, rows: np.ndarray) -> tuple[float, float]:
    values = rows[..., : frame.colour_count]
    if frame.has_alpha or frame.largest == np.inf:
        values = values[np.isfinite(values) & (rows[..., -1:] > 0 if frame.has_alpha else True)]
    return (float(values.min()), float(values.max())) if values.size else (np.inf, -np.inf)
