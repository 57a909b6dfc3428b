"""Pooling one frame. Padding and transparent pixels never count."""

from dataclasses import dataclass
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms import combine_windows
from cnn_cli.filtering.strips import Engine, Frame, Padded, Pass, check_growth, slide, tap
from cnn_cli.formats.picture import with_opaque_alpha
from cnn_cli.geometry import Axis, Padding, Pair, Window, by

_COMBINE = {"max": "maximum", "min": "minimum", "avg": "add"}
# Beyond this many terms, a float32 sum of 16-bit pixels is no longer exact.
_FLOAT32_TERMS = 256
_TALL = 64
_MOST_SWAPPED = 25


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
        window.check_poolable()
        return window

    def apply(self, frame: Frame, engine: Engine) -> Frame:
        window = self.window(frame.extent)
        if window.rows.size < _TALL or self.mode == "median":
            return _pool(frame, self.mode, window, engine)
        # Narrowing the rows first spares holding all of those under a window.
        narrow = _pool(
            frame._replace(real=np.float64), self.mode, window._replace(rows=Axis(1)), engine
        )
        return _pool(
            narrow._replace(real=frame.real), self.mode, window._replace(columns=Axis(1)), engine
        )


def _pool(frame: Frame, mode: str, window: Window, engine: Engine) -> Frame:
    values, xp = frame.values, engine.xp
    reach = [a.reach(count) for a, count in zip(window, window.output(frame.extent), strict=True)]
    overhangs = any(
        axis.before or far > length
        for axis, far, length in zip(window, reach, frame.extent, strict=True)
    )
    # Padding that would count is marked by a last channel, which is 0 there and 1 elsewhere.
    marked = overhangs and (frame.has_alpha or mode in ("avg", "median"))
    values = with_opaque_alpha(values, 1) if marked else values
    # Repeating the edge changes no maximum or minimum.
    padded = Padded(values, window, np.zeros(values.shape[2]) if marked else "edge")
    is_exact = mode != "avg" and not (marked or frame.has_alpha)
    gives = values.dtype if is_exact and (mode != "median" or window.taps % 2) else frame.real
    takes = np.float64 if mode == "avg" and window.taps > _FLOAT32_TERMS else gives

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
    if mode == "median" and np.dtype(takes).itemsize == 1 and window.taps <= _MOST_SWAPPED:
        per_output = values.shape[2]
    planar = marked or frame.has_alpha
    work = Pass(compute, takes, gives, frame.values.shape[2], per_output, planar=planar)
    return frame._replace(values=slide(padded, work, engine))


def _summary(xp: Any, mode: str, values: Array, weights: Array | None, window: Window) -> Array:
    """Of each window, where a pixel counts by its weight."""
    if mode == "median":
        return _median(xp, values, weights, window)
    combine = getattr(xp, _COMBINE[mode])
    if weights is None:
        pooled = combine_windows(combine, values, window)
        return pooled / window.taps if mode == "avg" else pooled
    total = combine_windows(xp.add, weights, window)
    if mode == "avg":
        return xp.where(total > 0, combine_windows(combine, values * weights, window) / total, 0)
    losing = -np.inf if mode == "max" else np.inf
    pooled = combine_windows(combine, xp.where(weights > 0, values, losing), window)
    return xp.where(total > 0, pooled, 0)


def _median(xp: Any, colours: Array, weights: Array | None, window: Window) -> Array:
    """As numpy.median: the mean of the middle two, and NaN if the window holds one."""
    if weights is None and window.taps <= _MOST_SWAPPED:
        ranked = _sort_by_swaps(xp, [tap(colours, window, *at) for at in np.ndindex(window.size)])
        low, high = ranked[(window.taps - 1) // 2], ranked[window.taps // 2]
        return high if window.taps % 2 else low / 2 + high / 2
    if weights is None:
        weights = xp.ones_like(colours[..., :1])
    # What does not count is sorted to the end, where only NaN comes after it.
    real = np.result_type(colours.dtype, np.float32)
    counted = xp.where(weights > 0, colours.astype(real, copy=False), np.inf)
    ordered = xp.sort(_windows(xp, counted, window), axis=3)
    counts = combine_windows(xp.add, (weights > 0).astype(np.int64), window)[..., None]
    counts = xp.broadcast_to(counts, (*ordered.shape[:3], 1))
    low = xp.take_along_axis(ordered, xp.maximum(counts - 1, 0) // 2, 3)
    high = xp.take_along_axis(ordered, counts // 2, 3)
    middle = xp.where(counts > 0, low / 2 + high / 2, 0)[..., 0]
    return xp.where(xp.isnan(ordered[..., -1]), np.nan, middle)


def _sort_by_swaps(xp: Any, planes: list[Array]) -> list[Array]:
    """Batcher's merge exchange on whole planes. Every result depends on every plane's NaN."""
    bits = (len(planes) - 1).bit_length()
    for bit in (1 << power for power in reversed(range(bits))):
        upper, wanted, gap = 1 << (bits - 1), 0, bit
        while gap:
            for low in range(len(planes) - gap):
                if low & bit == wanted:
                    pair = planes[low], planes[low + gap]
                    planes[low], planes[low + gap] = xp.minimum(*pair), xp.maximum(*pair)
            upper, wanted, gap = upper // 2, bit, upper - bit
    return planes


def _windows(xp: Any, block: Array, window: Window) -> Array:
    """Height x width x channels x taps."""
    views = xp.lib.stride_tricks.sliding_window_view(block, window.size, axis=(0, 1))
    kept = views[:: window.rows.stride, :: window.columns.stride]
    return kept.reshape(*kept.shape[:3], window.taps)
