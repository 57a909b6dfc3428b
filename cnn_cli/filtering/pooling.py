"""Pooling one frame. Padding and transparent pixels never count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.errors import CnnError
from cnn_cli.filtering.strips import Engine, Frame, Padded, along, check_growth, slide
from cnn_cli.geometry import Padding, Pair, Window, by

_COMBINE = {"max": "maximum", "min": "minimum", "avg": "add"}
# Beyond this many terms, a float32 sum of 16-bit pixels is no longer exact.
_FLOAT32_TERMS = 256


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
        return f"{self.mode}pool{self.size[0] if len(set(self.size)) == 1 else by(self.size)}"

    def window(self, extent: Pair) -> Window:
        size = self.size or extent
        window = Window.over(extent, size, self.stride or size, self.padding, ceil=self.ceil)
        if any(max(axis.before, axis.after) >= axis.size for axis in window):
            raise CnnError(
                f"with that much padding, a {by(size)} window would hold nothing else",
                "Make --padding smaller than --size.",
            )
        return window

    def apply(self, frame: Frame, engine: Engine) -> Frame:
        window = self.window(frame.extent)
        if not frame.has_alpha:
            return frame._replace(values=_pool(frame, self.mode, window, engine))
        # A window with any visible pixel has a minimum, which must stay visible.
        alpha_mode = "max" if self.mode == "min" else self.mode
        alpha = frame._replace(values=frame.values[..., -1:], has_alpha=False)
        parts = _pool(frame, self.mode, window, engine), _pool(alpha, alpha_mode, window, engine)
        return frame._replace(values=np.concatenate(parts, axis=2))


def _pool(frame: Frame, mode: str, window: Window, engine: Engine) -> np.ndarray:
    """The pooled colours. Where some pixels do not count, a last channel holds their weights."""
    values, xp = frame.values, engine.xp
    reach = [a.reach(count) for a, count in zip(window, window.output(frame.extent), strict=True)]
    overhangs = any(
        axis.before or far > length
        for axis, far, length in zip(window, reach, frame.extent, strict=True)
    )
    weighted = frame.has_alpha or (overhangs and mode in ("avg", "median"))
    if weighted and not frame.has_alpha:
        values = np.concatenate([values, np.ones_like(values[..., :1])], axis=2)
    # Repeating the edge changes no maximum or minimum; a weight of zero changes nothing else.
    padded = Padded(values, window, np.zeros(values.shape[2]) if weighted else "edge")
    dtype: Any = frame.real if weighted or mode in ("avg", "median") else values.dtype
    if mode == "avg" and window.taps > _FLOAT32_TERMS:
        dtype = np.float64

    def compute(block: Array) -> Array:
        colours, weights = (block[..., :-1], block[..., -1:]) if weighted else (block, None)
        if mode == "median":
            return _median(xp, colours, weights, window)
        if weights is None:
            pooled = _reduce(xp, mode, colours, window)
            return pooled / window.taps if mode == "avg" else pooled
        total = _reduce(xp, "avg", weights, window)
        if mode == "avg":
            return xp.where(total > 0, _reduce(xp, mode, colours * weights, window) / total, 0)
        losing = -np.inf if mode == "max" else np.inf
        pooled = _reduce(xp, mode, xp.where(weights > 0, colours, losing), window)
        return xp.where(total > 0, pooled, 0)

    per_output = values.shape[2] * (window.taps if mode == "median" else 1)
    check_growth("a row of windows", (padded.output[1], per_output), values.size)
    return slide(padded, compute, dtype, engine, per_output)


def _reduce(xp: Any, mode: str, block: Array, window: Window) -> Array:
    """Each window's extreme or sum: down its columns, then along what is left."""
    combine = getattr(xp, _COMBINE[mode])
    for dimension, axis in enumerate(window):
        length, before = block.shape[dimension], (slice(None),) * dimension
        total = block[(*before, along(axis, 0, length))].copy()
        for index in range(1, axis.size):
            combine(total, block[(*before, along(axis, index, length))], out=total)
        block = total
    return block


def _median(xp: Any, colours: Array, weights: Array | None, window: Window) -> Array:
    """As numpy.median: the mean of the middle two, and NaN if the window holds one."""
    if weights is None:
        weights = xp.ones_like(colours[..., :1])
    # What does not count is sorted to the end, where only NaN comes after it.
    ordered = xp.sort(_windows(xp, xp.where(weights > 0, colours, np.inf), window), axis=3)
    counts = _reduce(xp, "avg", (weights > 0).astype(np.int64), window)[..., None]
    counts = xp.broadcast_to(counts, (*ordered.shape[:3], 1))
    low = xp.take_along_axis(ordered, xp.maximum(counts - 1, 0) // 2, 3)
    high = xp.take_along_axis(ordered, counts // 2, 3)
    middle = xp.where(counts > 0, low / 2 + high / 2, 0)[..., 0]
    return xp.where(xp.isnan(ordered[..., -1]), np.nan, middle)


def _windows(xp: Any, block: Array, window: Window) -> Array:
    """Height x width x channels x taps."""
    views = xp.lib.stride_tricks.sliding_window_view(block, window.size, axis=(0, 1))
    kept = views[:: window.rows.stride, :: window.columns.stride]
    return kept.reshape(*kept.shape[:3], window.taps)
