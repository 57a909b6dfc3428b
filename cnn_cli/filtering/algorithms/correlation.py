"""Ways to cross-correlate a padded strip, each written once for NumPy and CuPy.

A tap is one position in the kernel. Each algorithm estimates its `cost` for one output value, where
1 is a single NumPy pass over a float32 strip that is in the cache.
"""

from collections.abc import Iterable
from functools import cached_property
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms.reductions import passes, reduce_windows
from cnn_cli.filtering.strips import along, tap
from cnn_cli.geometry import Axis, Window

# Measured on one core of a Zen 5.
MULTIPLY_ADDS_A_PASS = 8
_DOT_PRODUCT_START = 20


class Algorithm:
    cost: float
    least_rows = 1
    planar = False
    """Whether it is faster when each channel is contiguous in memory."""

    def __call__(self, xp: Any, block: Array) -> Array:
        raise NotImplementedError


class Taps(Algorithm):
    """One pass for each weight that is not zero. Integer weights keep integer strips exact."""

    def __init__(self, weights: np.ndarray, window: Window) -> None:
        self.weights, self.window = weights, window
        self.cost = 2 * int(np.count_nonzero(weights)) - int(np.count_nonzero(abs(weights) == 1))

    @cached_property
    def _terms(self) -> list[tuple[int, int, float]]:
        """Weights of 1 and -1 come last: they save a multiplication, except in the first term."""
        terms = [(y, x, float(self.weights[y, x])) for y, x in np.argwhere(self.weights).tolist()]
        return sorted(terms, key=lambda term: abs(term[2]) == 1)

    def __call__(self, xp: Any, block: Array) -> Array:
        if not self.weights.any():
            return xp.zeros_like(tap(block, self.window, 0, 0))
        if self.window.stride != (1, 1) or not block.flags.c_contiguous:
            return _weighted_sum(
                xp, ((tap(block, self.window, y, x), w) for y, x, w in self._terms)
            )
        # Flattened, each tap is one contiguous pass. The sums that straddle two rows are dropped.
        _, width, channels = block.shape
        line, (down, across) = block.reshape(-1), self.window.dilation
        starts = [(y * down * width + x * across) * channels for y, x, _ in self._terms]
        shape = tap(block, self.window, 0, 0).shape
        length = ((shape[0] - 1) * width + shape[1]) * channels
        parts = (line[start : start + length] for start in starts)
        sums = _weighted_sum(xp, zip(parts, (w for _, _, w in self._terms), strict=True))
        return xp.lib.stride_tricks.as_strided(sums, shape, block.strides)


class RowProducts(Algorithm):
    """A dot product for each row of weights. It suits long strides, which leave few outputs."""

    planar = True

    def __init__(self, weights: np.ndarray, window: Window) -> None:
        self.weights, self.window = weights, window
        self.cost = len(weights) * (weights.shape[1] + _DOT_PRODUCT_START)

    def __call__(self, xp: Any, block: Array) -> Array:
        down, across = self.window
        runs = xp.lib.stride_tricks.sliding_window_view(block, across.span, axis=1)
        runs = runs[:, :: across.stride, :, :: across.dilation]
        return sum(
            xp.einsum("hwcx,x->hwc", runs[along(down, y, len(block))], row)
            for y, row in enumerate(xp.asarray(self.weights.astype(block.dtype)))
        )


class Separable(Algorithm):
    """A column of weights, then a row, for a kernel that is their product."""

    def __init__(self, column: np.ndarray, row: np.ndarray, window: Window) -> None:
        self.column, self.row, self.window = column, row, window
        self.cost = 2 * (len(column) * window.columns.stride + len(row))

    def __call__(self, xp: Any, block: Array) -> Array:
        (down, across), (height, width) = self.window, block.shape[:2]
        terms = ((block[along(down, y, height)], w) for y, w in enumerate(self.column) if w)
        half = _weighted_sum(xp, terms)
        terms = ((half[:, along(across, x, width)], w) for x, w in enumerate(self.row) if w)
        return _weighted_sum(xp, terms)


class RunningSums(Algorithm):
    """For equal weights. The cost grows with the logarithm of their number."""

    def __init__(self, weight: float, window: Window) -> None:
        self.weight, self.window = weight, window
        down, across = (passes(axis) for axis in window)
        self.cost = 1.5 * (down * window.columns.stride + across) + 1

    def __call__(self, xp: Any, block: Array) -> Array:
        return reduce_windows(xp, "sum", block, self.window) * block.dtype.type(self.weight)


class Bands(Algorithm):
    """A sum of separable kernels, with each pass a product by a banded matrix.

    Most of the matrix is zeros, but BLAS keeps its sums in registers, which NumPy's passes cannot.
    """

    def __init__(self, factors: list[tuple[np.ndarray, np.ndarray]], window: Window) -> None:
        self.factors, self.window = factors, window
        down, across = (axis.reach(_tile(axis)) / MULTIPLY_ADDS_A_PASS + 2 for axis in window)
        self.cost = len(factors) * (down * window.columns.stride + across + 1) + 2
        self.least_rows = _tile(window.rows)
        self._matrices: dict[tuple[int, int, np.dtype], Array] = {}

    def __call__(self, xp: Any, block: Array) -> Array:
        height, width, channels = block.shape
        total: Array = None
        for term in range(len(self.factors)):
            # Each pass filters the columns and transposes, so the second one filters the rows.
            turned = self._down(xp, block.reshape(height, -1), term, 0)
            planes = self._down(xp, turned.reshape(width, -1), term, 1)
            total = planes if total is None else xp.add(total, planes, out=total)
        return total.reshape(channels, -1, planes.shape[1]).transpose(1, 2, 0)

    def _down(self, xp: Any, values: Array, term: int, dimension: int) -> Array:
        axis = self.window[dimension]
        if (key := (term, dimension, values.dtype)) not in self._matrices:
            band = banded(self.factors[term][dimension], axis, _tile(axis))
            self._matrices[key] = xp.asarray(band.astype(values.dtype))
        matrix, count = self._matrices[key], (len(values) - axis.span) // axis.stride + 1
        tile = min(matrix.shape[1], count)
        matrix, tiles = matrix[: axis.reach(tile), :tile], count // tile
        result = xp.empty((values.shape[1], count), values.dtype)
        windows = xp.lib.stride_tricks.sliding_window_view(values, len(matrix), axis=0)
        places = result[:, : tiles * tile].reshape(-1, tiles, tile).transpose(1, 0, 2)
        xp.matmul(windows[:: tile * axis.stride], matrix, out=places)
        if count % tile:
            xp.matmul(windows[-1], matrix, out=result[:, -tile:])
        return result


class Products(Algorithm):
    """A layer: for each tap, a matrix product from channels to filters."""

    def __init__(self, weights: np.ndarray, window: Window) -> None:
        self.matrices, self.window = weights.transpose(2, 3, 1, 0), window

    def __call__(self, xp: Any, block: Array) -> Array:
        matrices = xp.asarray(np.ascontiguousarray(self.matrices, block.dtype))
        height, width, channels = tap(block, self.window, 0, 0).shape
        # With few channels, several taps share a product, since one over three values is slow.
        places, at_once = list(np.ndindex(self.window.size)), max(32 // channels, 1)
        matrices = matrices.reshape(len(places), channels, -1)
        total = xp.zeros((height * width, matrices.shape[2]), block.dtype)
        for first in range(0, len(places), at_once):
            taps = [tap(block, self.window, *place) for place in places[first : first + at_once]]
            columns = xp.stack([each.transpose(2, 0, 1) for each in taps]).reshape(-1, len(total))
            total += columns.T @ matrices[first : first + at_once].reshape(len(columns), -1)
        return total.reshape(height, width, -1)


def _tile(axis: Axis) -> int:
    """How many outputs one banded matrix gives."""
    return 16 * min(axis.span // (64 * axis.stride) + 1, 8)


def banded(weights: np.ndarray, axis: Axis, outputs: int) -> np.ndarray:
    """For each row of weights, the matrix that takes a run of inputs to that many outputs."""
    matrix = np.zeros((*weights.shape[:-1], axis.reach(outputs), outputs), weights.dtype)
    taps, places = np.arange(axis.size)[:, None] * axis.dilation, np.arange(outputs)
    matrix[..., taps + places * axis.stride, places] = weights[..., None]
    return matrix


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
