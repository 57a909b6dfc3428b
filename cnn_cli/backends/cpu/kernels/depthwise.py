"""Convolution with one filter a channel, where a vector of channels needs no matrix product."""

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, load, splat, store


@kernel
def depthwise(
    x: Floats,
    windows: Words,
    pixels: int,
    offsets: Words,
    taps: int,
    weights: Floats,
    bias: Floats,
    y: Floats,
    pitch: int,
) -> None:
    for pixel in range(0, pixels, 2):
        # Two pixels share each weight and hide each other's latency.
        other = min(pixel + 1, pixels - 1)
        for lane in range(0, pitch, LANES):
            first = second = load(bias, lane)
            for tap in range(taps):
                weight, at = load(weights, tap * pitch + lane), offsets[tap] + lane
                first += weight * load(x, windows[pixel] + at)
                second += weight * load(x, windows[other] + at)
            store(y, pixel * pitch + lane, first)
            store(y, other * pitch + lane, second)


@kernel
def depthwise_back(
    x: Floats,
    windows: Words,
    pixels: int,
    offsets: Words,
    taps: int,
    weights: Floats,
    dy: Floats,
    dx: Floats,
    d_weights: Floats,
    pitch: int,
) -> None:
    """Adds to `dx` and `d_weights`."""
    for first in range(0, pixels, 16):
        for lane in range(0, pitch, LANES):
            for tap in range(taps):
                weight, total = load(weights, tap * pitch + lane), splat(0)
                for pixel in range(first, min(first + 16, pixels)):
                    gradient = load(dy, pixel * pitch + lane)
                    at = windows[pixel] + offsets[tap] + lane
                    total += gradient * load(x, at)
                    store(dx, at, load(dx, at) + gradient * weight)
                at = tap * pitch + lane
                store(d_weights, at, load(d_weights, at) + total)
