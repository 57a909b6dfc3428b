"""Batch norm: each thread sums its own images, then every thread combines all the sums."""

import math

from cnn_cli.backends.cpu.kernels.registry import Floats, Ints, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, load, splat, store
from cnn_cli.backends.cpu.layout import INVERSE, MEAN, OFFSET, SCALE, SHIFT, SLOPE
from cnn_cli.backends.plan import NORM_MOMENTUM, SCHEDULE_COLUMNS

BLOCK = 32
"""Pixels whose sums stay in registers. Summing by blocks also keeps rounding errors small."""


@kernel
def channel_sums(
    x: Floats, sums: Floats, centred: bool, resume: bool, pixels: int, pitch: int
) -> None:
    """`sums` has rows for the sums of x - pivot and of its square, and for the pivot.

    If `centred`, the pivot is the first pixel, so a large mean does not swamp a small variance.
    """
    if not resume:
        for lane in range(0, pitch, LANES):
            store(sums, lane, 0)
            store(sums, pitch + lane, 0)
            store(sums, 2 * pitch + lane, load(x, lane) if centred else splat(0))
    for first in range(0, pixels, BLOCK):
        for lane in range(0, pitch, LANES):
            pivot, plain, squares = load(sums, 2 * pitch + lane), splat(0), splat(0)
            for pixel in range(first, min(first + BLOCK, pixels)):
                value = load(x, pixel * pitch + lane) - pivot
                plain += value
                squares += value * value
            store(sums, lane, load(sums, lane) + plain)
            store(sums, pitch + lane, load(sums, pitch + lane) + squares)


@kernel
def prepare_norm(
    sums: Floats,
    sums_step: int,
    counts: Ints,
    threads: int,
    gain: Floats,
    bias: Floats,
    running_mean: Floats,
    running_variance: Floats,
    eps: float,
    record: bool,
    schedule: Floats,
    cursor: Ints,
    norm: Floats,
    channels: int,
    pitch: int,
) -> None:
    """Fill in `norm` from the sums of `threads` threads; with none, from the running statistics."""
    for channel in range(channels):
        count = mean = spread = 0.0
        for thread in range(threads):
            at, pixels = thread * sums_step + channel, float(counts[thread])
            offset = sums[at] / pixels
            gap = sums[at + 2 * pitch] + offset - mean
            spread += sums[at + pitch] - offset * sums[at]
            spread += gap * gap * count * pixels / (count + pixels)
            count += pixels
            mean += gap * pixels / count
        variance = max(spread / count, 0.0) if threads else running_variance[channel]
        mean = mean if threads else running_mean[channel]
        if record:
            momentum = schedule[cursor[0] * SCHEDULE_COLUMNS + NORM_MOMENTUM]
            unbiased = variance * count / max(count - 1, 1.0)
            running_mean[channel] += momentum * (mean - running_mean[channel])
            running_variance[channel] += momentum * (unbiased - running_variance[channel])
        inverse = 1 / math.sqrt(variance + eps)
        norm[SCALE * pitch + channel] = gain[channel] * inverse
        norm[SHIFT * pitch + channel] = bias[channel] - mean * gain[channel] * inverse
        norm[MEAN * pitch + channel] = mean
        norm[INVERSE * pitch + channel] = inverse


@kernel
def prepare_norm_back(
    sums: Floats,
    sums_step: int,
    threads: int,
    count: int,
    record: bool,
    d_gain: Floats,
    d_bias: Floats,
    norm: Floats,
    channels: int,
    pitch: int,
) -> None:
    for channel in range(channels):
        plain = weighted = 0.0
        for thread in range(threads):
            plain += sums[thread * sums_step + channel]
            weighted += sums[thread * sums_step + pitch + channel]
        scale, inverse = norm[SCALE * pitch + channel], norm[INVERSE * pitch + channel]
        if record:
            d_gain[channel], d_bias[channel] = weighted * inverse, plain
        norm[SLOPE * pitch + channel] = -scale * weighted * inverse * inverse / count
        norm[OFFSET * pitch + channel] = -scale * plain / count


@kernel
def norm_back(x: Floats, dz: Floats, norm: Floats, dx: Floats, pixels: int, pitch: int) -> None:
    for pixel in range(pixels):
        for lane in range(0, pitch, LANES):
            at = pixel * pitch + lane
            centred = load(x, at) - load(norm, MEAN * pitch + lane)
            shared = centred * load(norm, SLOPE * pitch + lane) + load(norm, OFFSET * pitch + lane)
            store(dx, at, load(dz, at) * load(norm, SCALE * pitch + lane) + shared)
