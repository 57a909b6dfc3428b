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
"""Spectra and matrix products spread a NaN, or a huge value's rounding, beyond its windows."""
MOST_RANK = 8


class Guarded(Algorithm):
    """A quick algorithm, except on a strip with a value that it would spread."""

    def __init__(self, quick: Algorithm, safe: Algorithm) -> None:
        self.quick, self.safe = quick, safe
        self.cost, self.least_rows, self.planar = quick.cost + 2, quick.least_rows, quick.planar

    def __call__(self, xp: Any, block: Array) -> Array:
        return (self.quick if float(xp.abs(block).max()) < LARGEST_SAFE else self.safe)(xp, block)


class Workload(NamedTuple):
    """All about a frame that the choice depends on."""

    window: Window
    outputs: int
    """Roughly."""
    largest: float
    has_alpha: bool
    is_whole: bool
    """Whether its values and its border are integers."""
    start: Start | None


def algorithms_for(kernel: Kernel, workload: Workload) -> tuple[list[Algorithm], float | None]:
    """One for each part of the kernel; and if they work in int16, what a 1 of theirs is worth."""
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
    """What the weights are whole multiples of, if the sums of those multiples fit in int16."""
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

    Small jobs take a pass for each weight, so that a 0 is exactly 0.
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
    """None where no tuned kernel suits, or the job would not repay compiling one."""
    from cnn_cli.filtering.algorithms.gpu import TunedBands, TunedTaps, tuned_algorithm

    if outputs * Taps(weights, window).cost < LEAST_WORK:
        return None
    tuned = tuned_algorithm(weights, factorise(weights), window, start)
    if isinstance(tuned, TunedBands) and not largest < LARGEST_SAFE:
        return Guarded(tuned, TunedTaps(weights, window, start))
    return tuned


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
