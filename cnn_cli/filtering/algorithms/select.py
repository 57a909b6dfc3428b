"""Picking the cheapest algorithm for a kernel."""

from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms.correlation import (
    Algorithm,
    Bands,
    Products,
    RowProducts,
    RunningSums,
    Separable,
    Taps,
)
from cnn_cli.filtering.algorithms.fft import ColumnSpectra, Fourier
from cnn_cli.filtering.kernels.parsing import Kernel
from cnn_cli.filtering.strips import Start
from cnn_cli.geometry import Window

INT16_PASS = 0.4
LEAST_WORK = 1 << 22
"""Below this many values times passes, the simplest algorithm is quick enough."""
LARGEST_SAFE = 1 << 24
"""FFTs and matrix products spread a NaN, or a larger value's rounding error, to other windows."""
MOST_RANK = 8


class Guarded(Algorithm):
    """Uses `quick`, or `safe` on a strip that has a NaN or a value past LARGEST_SAFE."""

    def __init__(self, quick: Algorithm, safe: Algorithm) -> None:
        self.quick, self.safe = quick, safe
        self.cost, self.least_rows, self.planar = quick.cost + 2, quick.least_rows, quick.planar

    def __call__(self, xp: Any, block: Array) -> Array:
        return (self.quick if float(xp.abs(block).max()) < LARGEST_SAFE else self.safe)(xp, block)


class Workload(NamedTuple):
    """The facts about a frame that the choice of algorithm depends on."""

    window: Window
    outputs: int
    """Rounded down to a power of two, so that similar frames share one choice."""
    largest: float
    has_alpha: bool
    is_whole: bool
    """Whether its values and its border are integers."""
    start: Start | None


def algorithms_for(kernel: Kernel, workload: Workload) -> tuple[list[Algorithm], float | None]:
    """An algorithm for each part of the kernel, and their results' scale if they use int16."""
    (window, outputs, largest, has_alpha, is_whole, start), weights = workload, kernel.weights[:, 0]
    if kernel.kind == "layer":
        return [Products(kernel.weights, window)], None
    if start and not has_alpha:
        tuned = [tuned_for_gpu(part, window, outputs, largest, start) for part in weights]
        if all(tuned):
            return list(filter(None, tuned)), None
    precise = has_alpha or largest == np.inf
    parts = [cheapest(part, window, outputs, largest, precise) for part in weights]
    if is_whole and (unit := _unit(weights, largest)):
        taps: list[Algorithm] = [Taps(np.rint(part / unit), window) for part in weights]
        if INT16_PASS * taps[0].cost <= parts[0].cost:
            return taps, unit
    return parts, None


def _unit(weights: np.ndarray, largest: float) -> float | None:
    """A number that all the weights are whole multiples of, such that the sums fit in int16."""
    sizes = abs(weights)
    for unit in (1.0, float(sizes[sizes > 0].min(initial=np.inf))):
        multiples = sizes / unit
        fits = largest * max(multiples.sum(axis=(1, 2)).max(), 1) <= np.iinfo(np.int16).max
        if fits and (abs(multiples - np.rint(multiples)) <= 1e-14 * multiples).all():
            return unit
    return None


def cheapest(
    weights: np.ndarray, window: Window, outputs: int, largest: float, precise: bool
) -> Algorithm:
    """The algorithm for HxW weights, on values no larger than `largest`.

    Small inputs take a pass for each weight, which gives exact zeros.
    """
    taps = Taps(weights, window)
    if outputs * taps.cost < LEAST_WORK:
        return taps
    factors = factorise(weights)
    safe: list[Algorithm] = [taps]
    if len(factors) == 1:
        safe.append(Separable(*factors[0], window))
    if weights.min() == weights.max():
        safe.append(RunningSums(weights[0, 0], window))
    best = min(safe, key=lambda each: each.cost)
    quick: list[Algorithm] = [Fourier(weights, window, precise), RowProducts(weights, window)]
    if not precise:
        quick.append(ColumnSpectra(weights, window))
    if factors:
        quick.append(Bands(factors, window))
    if not largest < LARGEST_SAFE:
        quick = [Guarded(each, best) for each in quick]
    return min(best, *quick, key=lambda each: each.cost)


def tuned_for_gpu(
    weights: np.ndarray, window: Window, outputs: int, largest: float, start: Start
) -> Algorithm | None:
    """None if a Fourier transform should be faster, or the work would not repay compiling."""
    from cnn_cli.filtering.algorithms import gpu

    if outputs * Taps(weights, window).cost < LEAST_WORK:
        return None
    taps, factors = np.count_nonzero(weights), factorise(weights)
    if len(factors) == 1 and taps > 2 * sum(weights.shape):
        return gpu.TunedSeparable(*factors[0], window, start)
    safe = gpu.TunedTaps(weights, window, start)
    if taps <= gpu.MOST_TAPS:
        return safe
    if max(window.span) > gpu.MOST_BAND_SPAN or window.columns.stride > window.columns.span:
        return None
    bands = gpu.TunedBands(weights, window, start)
    return bands if largest < LARGEST_SAFE else Guarded(bands, safe)


def factorise(weights: np.ndarray) -> list[tuple[np.ndarray, np.ndarray]]:
    """Columns and rows whose products add up to the weights; none if that would take many.

    This is Gaussian elimination, which unlike an SVD can stop early and keeps zeros.
    """
    factors: list[tuple[np.ndarray, np.ndarray]] = []
    rest = weights
    while len(factors) < MOST_RANK and rest.any():
        y, x = np.unravel_index(abs(rest).argmax(), rest.shape)
        factors.append((rest[:, x], rest[y] / rest[y, x]))
        rest = rest - np.outer(*factors[-1])
        if abs(rest).sum() <= 1e-13 * abs(weights).sum():
            return factors
    return []
