"""The median of each window: by a sorting network on whole planes, or by sorting each window."""

from functools import cache
from itertools import product
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms.reductions import reduce_windows
from cnn_cli.filtering.strips import tap
from cnn_cli.geometry import Window

_MOST_SWAPPED = {1: 81, 2: 49}
"""The largest window for the sorting network, by bytes a value. It is faster on narrow types."""
_SORTED_AT_ONCE = 1 << 21


def is_swapped(window: Window, dtype: np.dtype) -> bool:
    return window.taps <= _MOST_SWAPPED.get(dtype.itemsize, 25)


def median(xp: Any, colours: Array, weights: Array | None, window: Window) -> Array:
    """As numpy.median: the mean of the middle two, and NaN if the window holds one."""
    real, windows = np.result_type(colours.dtype, np.float32), _windows(xp, colours, window)
    # Sorting copies every window, so a strip's are taken a few at a time.
    at_once = max(_SORTED_AT_ONCE // windows[0, 0].size, 1) if xp is np else windows.size
    if not is_swapped(window, colours.dtype):
        middle = xp.empty(windows.shape[:3], real)
        height, width = middle.shape[:2]
        down = max(at_once // width, 1)
        for top, left in product(range(0, height, down), range(0, width, at_once)):
            part = slice(top, top + down), slice(left, left + at_once)
            middle[part] = _middle(xp, windows[part], real)
    else:
        ranked = [tap(colours, window, *at) for at in np.ndindex(window.size)]
        for low, high, keeps_low, keeps_high in _swaps(window.taps):
            pair = ranked[low], ranked[high]
            ranked[low] = xp.minimum(*pair) if keeps_low else None
            ranked[high] = xp.maximum(*pair) if keeps_high else None
        middle = ranked[window.taps // 2]
        if window.taps % 2 == 0:
            middle = ranked[window.taps // 2 - 1].astype(real) / 2 + middle.astype(real) / 2
    if weights is None:
        return middle
    middle, seen = middle.astype(real), weights > 0
    rows, columns = xp.nonzero(~reduce_windows(xp, "min", seen, window)[..., 0])
    for first in range(0, len(rows), at_once):
        at = rows[first : first + at_once], columns[first : first + at_once]
        middle[at] = _middle(xp, windows[at], real, _windows(xp, seen, window)[at])
    return middle


def _middle(xp: Any, windows: Array, real: np.dtype, counted: Array | None = None) -> Array:
    """The median over the last two axes, of the values that are counted."""
    taps = windows.shape[-2] * windows.shape[-1]
    values = windows.astype(real, order="C").reshape(*windows.shape[:-2], taps)
    counts = xp.full((*values.shape[:-1], 1), taps)
    if counted is not None:
        # Ignored values become infinity, which sorts after everything but NaN.
        counted = counted.reshape(*counted.shape[:-2], taps)
        values = xp.where(counted, values, np.inf)
        counts[...] = counted.sum(axis=-1, keepdims=True)
    values.sort(axis=-1)
    low = xp.take_along_axis(values, xp.maximum(counts - 1, 0) // 2, -1)
    high = xp.take_along_axis(values, counts // 2, -1)
    middle = xp.where(counts > 0, low / 2 + high / 2, 0)[..., 0]
    return xp.where(xp.isnan(values[..., -1]), np.nan, middle)


@cache
def _swaps(count: int) -> list[tuple[int, int, bool, bool]]:
    """Batcher's merge exchange, cut down to what the middle places need.

    Each pair of places comes with whether its lesser and its greater value are used again.
    """
    pairs, bits = [], (count - 1).bit_length()
    for bit in (1 << power for power in reversed(range(bits))):
        upper, wanted, gap = 1 << (bits - 1), 0, bit
        while gap:
            pairs += [(low, low + gap) for low in range(count - gap) if low & bit == wanted]
            upper, wanted, gap = upper // 2, bit, upper - bit
    needed, swaps = {(count - 1) // 2, count // 2}, []
    for low, high in reversed(pairs):
        if needed & {low, high}:
            swaps.append((low, high, low in needed, high in needed))
            needed |= {low, high}
    return swaps[::-1]


def _windows(xp: Any, block: Array, window: Window) -> Array:
    """Height x width x channels x the window's rows x its columns."""
    views = xp.lib.stride_tricks.sliding_window_view(block, window.size, axis=(0, 1))
    return views[:: window.rows.stride, :: window.columns.stride]
