"""Convolution with one filter a channel, where a vector of channels needs no matrix product.

Pixels come in `quads`: see QUAD_WORDS. `taps` holds pairs of offsets, into x and into the weights.
"""

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, inlined, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, Vector, load, shifted, splat, store
from cnn_cli.backends.cpu.layout import QUAD_WORDS


@inlined
def _four(x: Floats, quads: Words, at: int) -> tuple:
    return (
        shifted(x, quads[at]),
        shifted(x, quads[at + 1]),
        shifted(x, quads[at + 2]),
        shifted(x, quads[at + 3]),
    )


@inlined
def _add_tap(sums: tuple, weight: Vector, xs: tuple, at: int) -> tuple:
    return (
        sums[0] + weight * load(xs[0], at),
        sums[1] + weight * load(xs[1], at),
        sums[2] + weight * load(xs[2], at),
        sums[3] + weight * load(xs[3], at),
    )


@kernel
def depthwise(
    x: Floats,
    quads: Words,
    count: int,
    taps: Words,
    weights: Floats,
    bias: Floats,
    y: Floats,
    pitch: int,
) -> None:
    for quad in range(0, count * QUAD_WORDS, QUAD_WORDS):
        xs, ys = _four(x, quads, quad), _four(y, quads, quad + 4)
        # Four pixels share each weight, and eight sums hide each other's latency.
        for lane in range(0, pitch, 2 * LANES):
            other = min(lane + LANES, pitch - LANES)
            first, second = load(bias, lane), load(bias, other)
            left, right = (first, first, first, first), (second, second, second, second)
            for tap in range(quads[quad + 8], quads[quad + 9]):
                at, weight = taps[2 * tap], shifted(weights, taps[2 * tap + 1])
                left = _add_tap(left, load(weight, lane), xs, at + lane)
                right = _add_tap(right, load(weight, other), xs, at + other)
            for pixel in range(4):
                store(ys[pixel], lane, left[pixel])
                store(ys[pixel], other, right[pixel])


@kernel
def depthwise_back(
    x: Floats, quads: Words, count: int, taps: Words, dy: Floats, d_weights: Floats, pitch: int
) -> None:
    """Adds to `d_weights`."""
    for quad in range(0, count * QUAD_WORDS, QUAD_WORDS):
        xs, dys = _four(x, quads, quad), _four(dy, quads, quad + 4)
        for lane in range(0, pitch, LANES):
            # A pixel that is repeated to fill the quad counts once.
            a = load(dys[0], lane)
            b = load(dys[1], lane) if quads[quad + 5] != quads[quad + 4] else splat(0)
            c = load(dys[2], lane) if quads[quad + 6] != quads[quad + 5] else splat(0)
            d = load(dys[3], lane) if quads[quad + 7] != quads[quad + 6] else splat(0)
            for tap in range(quads[quad + 8], quads[quad + 9]):
                at, weight = taps[2 * tap] + lane, taps[2 * tap + 1] + lane
                total = a * load(xs[0], at) + b * load(xs[1], at)
                total += c * load(xs[2], at) + d * load(xs[3], at)
                store(d_weights, weight, load(d_weights, weight) + total)
