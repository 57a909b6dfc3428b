"""Pooling one frame. Padding and transparent pixels never count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms.median import is_swapped, median
from cnn_cli.filtering.algorithms.reductions import reduce_windows
from cnn_cli.filtering.strips import Engine, Frame, PaddedFrame, StripOperation, slide
from cnn_cli.geometry import Axis, Padding, Pair, Window, side
from cnn_cli.io.images.picture import check_growth, with_opaque_alpha

# Beyond this many terms, a float32 sum of 16-bit pixels is no longer exact.
_FLOAT32_TERMS = 256
_UINT16_TERMS = 65535 // 255
_TALL = 64


@dataclass(frozen=True)
class Pooling:
    mode: str = "max"
    size: Pair | None = (2, 2)
    """None is the whole frame."""
    stride: Pair | None = None
    padding: Padding = 0
    ceil: bool = False

    @property
    def name(self) -> str:
        if self.size is None:
            return f"global{self.mode}pool"
        return f"{self.mode}pool{side(self.size)}"

    def window(self, extent: Pair) -> Window:
        size = self.size or extent
        window = Window.over(extent, size, self.stride or size, self.padding, ceil=self.ceil)
        window.check_poolable()
        window.output(extent)  # Refuses one that is too large, before it is split in two.
        return window

    def apply(self, frame: Frame, engine: Engine) -> Frame:
        window = self.window(frame.extent)
        if window.rows.size < _TALL or self.mode == "median":
            return _pool(frame, self.mode, window, engine)
        # Pooling along the rows first means that a tall window's input need not be in memory.
        across, down = window._replace(rows=Axis(1)), window._replace(columns=Axis(1))
        narrow = _pool(frame._replace(real=np.float64), self.mode, across, engine)
        return _pool(narrow.held(engine.threads)._replace(real=frame.real), self.mode, down, engine)


def _pool(frame: Frame, mode: str, window: Window, engine: Engine) -> Frame:
    values, xp = frame.values, engine.xp
    reach = [a.reach(count) for a, count in zip(window, window.output(frame.extent), strict=True)]
    overhangs = any(
        axis.before or far > length
        for axis, far, length in zip(window, reach, frame.extent, strict=True)
    )
    # If padding would change the result, an extra channel marks it: 0 there and 1 elsewhere.
    marked = overhangs and (frame.has_alpha or mode in ("avg", "median"))
    values = with_opaque_alpha(values, 1) if marked else values
    # Repeating the edge changes no maximum or minimum.
    padded = PaddedFrame(values, window, np.zeros(values.shape[2]) if marked else "edge")
    # If each result is one of the inputs, they can stay integers, which is several times faster.
    picks = mode != "avg" and not frame.has_alpha
    takes = values.dtype if picks else frame.real
    gives = frame.real if mode == "median" and (marked or window.taps % 2 == 0) else takes
    takes = np.float64 if mode == "avg" and window.taps > _FLOAT32_TERMS else takes
    if mode == "avg" and values.dtype == np.uint8 and window.taps <= _UINT16_TERMS and not marked:
        takes = np.uint16

    def compute(block: Array) -> Array:
        inside = block[..., -1:] if marked else None
        colours = block[..., : frame.colour_count]
        if not frame.has_alpha:
            return _summary(xp, mode, colours, inside, window)
        alpha = block[..., frame.colour_count, None]
        # A window with any visible pixel has a minimum, which must stay visible.
        pooled_alpha = _summary(xp, "max" if mode == "min" else mode, alpha, inside, window)
        return xp.concatenate([_summary(xp, mode, colours, alpha, window), pooled_alpha], axis=2)

    per_output = values.shape[2] * (window.taps if mode == "median" else 1)
    check_growth("a row of windows", (padded.output[1], per_output), values.size)
    if mode == "median" and is_swapped(window, np.dtype(takes)):
        # Measured: smaller planes stay in the cache, but each swap has Python's overhead.
        planes = max(np.dtype(takes).itemsize ** 2, window.taps // 20 + 1)
        per_output = min(per_output, values.shape[2] * planes)
    planar = marked or frame.has_alpha
    work = StripOperation(compute, takes, gives, frame.values.shape[2], per_output, planar=planar)
    return frame._replace(values=slide(padded, work, engine))


def _summary(xp: Any, mode: str, values: Array, weights: Array | None, window: Window) -> Array:
    """Pool each window. A pixel of weight 0 is ignored, and an average is weighted."""
    if mode == "median":
        return median(xp, values, weights, window)
    how = "sum" if mode == "avg" else mode
    if weights is None:
        pooled = reduce_windows(xp, how, values, window)
        real = np.result_type(values.dtype, np.float32)
        return xp.divide(pooled, window.taps, dtype=real) if mode == "avg" else pooled
    total = reduce_windows(xp, "sum", weights, window)
    if mode == "avg":
        return xp.where(total > 0, reduce_windows(xp, how, values * weights, window) / total, 0)
    losing = -np.inf if mode == "max" else np.inf
    pooled = reduce_windows(xp, how, xp.where(weights > 0, values, losing), window)
    return xp.where(total > 0, pooled, 0)
