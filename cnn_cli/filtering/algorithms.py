"""Ways to cross-correlate a padded strip, each written once for NumPy and CuPy."""

from collections.abc import Iterable
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.strips import along, tap
from cnn_cli.geometry import Window

# Rough costs, in passes over a strip.
FFT_PASSES = 120
FFT_LEAST_WORK = 1 << 24
# An FFT spreads a NaN, or the rounding error of one huge value, over the whole strip.
FFT_LARGEST_VALUE = 1 << 24


class Taps:
    """One pass for each weight that is not zero. Integer weights keep integer strips exact."""

    least_rows = 1

    def __init__(self, weights: np.ndarray, window: Window) -> None:
        self.weights, self.window = weights, window
        self.passes = int(np.count_nonzero(weights))

    def __call__(self, xp: Any, block: Array) -> Array:
        places = np.argwhere(self.weights).tolist()
        if not places:
            return xp.zeros_like(tap(block, self.window, 0, 0))
        terms = ((tap(block, self.window, y, x), self.weights[y, x]) for y, x in places)
        return _weighted_sum(xp, terms)


class Separable:
    """A column of weights, then a row, for a kernel that is their product."""

    def __init__(self, column: np.ndarray, row: np.ndarray, window: Window) -> None:
        self.column, self.row, self.window = column, row, window
        self.passes = len(column) * window.columns.stride + len(row)
        self.least_rows = window.rows.span // (2 * window.rows.stride) + 1

    @classmethod
    def of(cls, weights: np.ndarray, window: Window) -> "Separable | None":
        y, x = np.unravel_index(abs(weights).argmax(), weights.shape)
        if not weights[y, x]:
            return None
        column, row = weights[:, x], weights[y] / weights[y, x]
        exact = np.allclose(np.outer(column, row), weights, rtol=1e-13, atol=0)
        return cls(column, row, window) if exact else None

    def __call__(self, xp: Any, block: Array) -> Array:
        (down, across), (height, width) = self.window, block.shape[:2]
        terms = ((block[along(down, y, height)], w) for y, w in enumerate(self.column) if w)
        half = _weighted_sum(xp, terms)
        terms = ((half[:, along(across, x, width)], w) for x, w in enumerate(self.row) if w)
        return _weighted_sum(xp, terms)


class Fourier:
    """A product of spectra, whose cost does not grow with the kernel."""

    def __init__(self, weights: np.ndarray, window: Window, exact: Taps | Separable) -> None:
        self.weights, self.window, self.exact = weights, window, exact
        self.passes = FFT_PASSES * window.rows.stride * window.columns.stride
        self.least_rows = 3 * window.rows.span // window.rows.stride + 1

    def __call__(self, xp: Any, block: Array) -> Array:
        if not float(xp.abs(block).max()) < FFT_LARGEST_VALUE:
            return self.exact(xp, block)
        spread = np.zeros(self.window.span)
        spread[:: self.window.rows.dilation, :: self.window.columns.dilation] = self.weights
        shape = _quick_length(block.shape[0]), _quick_length(block.shape[1])
        spectrum = xp.fft.rfft2(xp.asarray(spread), shape).conj()
        planes = []
        for channel in range(block.shape[2]):
            plane = block[:, :, channel].astype(np.float64)
            product = xp.fft.irfft2(xp.fft.rfft2(plane, shape) * spectrum, shape)
            kept = product[: block.shape[0], : block.shape[1]]
            planes.append(tap(kept, self.window, 0, 0).astype(block.dtype))
        return xp.stack(planes, axis=2)


class Products:
    """A layer: for each tap, a matrix product from channels to filters."""

    least_rows = 1

    def __init__(self, weights: np.ndarray, window: Window) -> None:
        self.matrices, self.window = weights.transpose(2, 3, 1, 0), window

    def __call__(self, xp: Any, block: Array) -> Array:
        matrices = xp.asarray(np.ascontiguousarray(self.matrices, block.dtype))
        height, width, channels = tap(block, self.window, 0, 0).shape
        total = xp.zeros((height * width, matrices.shape[3]), block.dtype)
        for y, x in np.ndindex(self.window.size):
            total += tap(block, self.window, y, x).reshape(-1, channels) @ matrices[y, x]
        return total.reshape(height, width, -1)


Algorithm = Taps | Separable | Fourier | Products


def cheapest(weights: np.ndarray, window: Window, outputs: int) -> Taps | Separable | Fourier:
    """The algorithm for HxW weights. Small jobs stay direct, so that a 0 is exactly 0."""
    best: Taps | Separable = Taps(weights, window)
    if best.passes > 9 and (halves := Separable.of(weights, window)):
        best = halves if halves.passes < best.passes else best
    fourier = Fourier(weights, window, best)
    worthwhile = fourier.passes < best.passes and outputs * best.passes > FFT_LEAST_WORK
    return fourier if worthwhile else best


def _weighted_sum(xp: Any, terms: Iterable[tuple[Array, float]]) -> Array:
    total = scratch = None
    for values, weight in terms:
        factor = values.dtype.type(weight)
        if total is None:
            total = values * factor
        elif weight == 1:
            total += values
        elif weight == -1:
            total -= values
        else:
            scratch = xp.multiply(values, factor, out=scratch)
            total += scratch
    return total


def _quick_length(least: int) -> int:
    """The next length that is a power of two times 1, 3, 5, 9 or 15."""
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in (1, 3, 5, 9, 15))
