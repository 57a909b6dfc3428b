"""Activations, with batch norm's scale and shift folded in; gates; and dropout."""

import math

from numba import int64

from cnn_cli.backends.cpu.kernels.normalize import BLOCK
from cnn_cli.backends.cpu.kernels.registry import Floats, Ints, inlined, kernel
from cnn_cli.backends.cpu.kernels.simd import (
    LANES,
    Vector,
    absolute,
    as_exponent,
    lane_numbers,
    load,
    splat,
    store,
    where,
)
from cnn_cli.backends.cpu.layout import (
    GELU,
    HARD_SIGMOID,
    HARD_SWISH,
    IDENTITY,
    LEAKY_RELU,
    MEAN,
    RELU,
    RELU6,
    SCALE,
    SHIFT,
    SIGMOID,
    SILU,
    TANH,
)
from cnn_cli.graph.ops.activations import DENSITY_AT_ZERO, normal_tail
from cnn_cli.graph.ops.dropout import draw

_normal_tail = inlined(normal_tail)
_draw = inlined(draw)

_LN_2, _LOG2_E = math.log(2), 1 / math.log(2)
_ROUNDER = 1.5 * 2**23 + 127
"""Adding this rounds a float to a whole number, and leaves that plus 127 in its lowest bits."""


@inlined
def _clip(x: Vector, low: float, high: float) -> Vector:
    x = where(x < low, low, x)
    return where(x > high, high, x)


@inlined
def decay(x: Vector) -> Vector:
    """exp(-x). The limits keep gradients clear of subnormal numbers, which are slow."""
    x = _clip(x, -40, 40)
    biased = _ROUNDER - x * _LOG2_E
    rest = (_ROUNDER - biased) * _LN_2 - x
    # Taylor's series, in pairs of terms that do not wait for each other.
    square = rest * rest
    high = 1 / 24 + rest * (1 / 120) + square * (1 / 720)
    return (1 + rest + square * (0.5 + rest * (1 / 6) + square * high)) * as_exponent(biased)


@inlined
def _evaluate(function: int, leak: float, x: Vector) -> tuple[Vector, Vector]:
    """The value and the slope. A kernel cannot raise, so an unknown function gives NaN."""
    if function == RELU:
        return where(x < 0, 0, x), where(x > 0, 1, 0)
    if function == IDENTITY:
        return x, splat(1)
    if function == RELU6:
        return _clip(x, 0, 6), where(x > 0, where(x < 6, 1, 0), 0)
    if function == LEAKY_RELU:
        slope = where(x > 0, 1, leak)
        return x * slope, slope
    if function == HARD_SIGMOID or function == HARD_SWISH:  # noqa: SIM109
        gate = _clip(x * (1 / 6) + 0.5, 0, 1)
        slope = where(absolute(x) < 3, 1 / 6, 0)
        return (gate, slope) if function == HARD_SIGMOID else (x * gate, gate + x * slope)
    if function == GELU:
        bell = decay(0.5 * x * x)
        tail = _normal_tail(absolute(x), bell)
        below = where(x > 0, 1 - tail, tail)
        return x * below, below + x * bell * DENSITY_AT_ZERO
    if function == TANH:
        odds = decay(x + x)
        gate = 1 / (1 + odds)
        return (1 - odds) * gate, 4 * odds * gate * gate
    odds = decay(x)
    gate = 1 / (1 + odds)
    if function == SIGMOID:
        return gate, odds * gate * gate
    if function == SILU:
        return x * gate, gate + x * odds * gate * gate
    return splat(math.nan), splat(math.nan)


@inlined
def _activate(function: int, arguments: tuple) -> None:
    x, norm, leak, y, pixels, pitch = arguments
    for pixel in range(pixels):
        for lane in range(0, pitch, LANES):
            at = pixel * pitch + lane
            z = load(x, at) * load(norm, SCALE * pitch + lane) + load(norm, SHIFT * pitch + lane)
            store(y, at, _evaluate(function, leak, z)[0])


@kernel
def activate(
    x: Floats, norm: Floats, function: int, leak: float, y: Floats, pixels: int, pitch: int
) -> None:
    """Common, cheap functions each get a loop with no branch in it."""
    arguments = x, norm, leak, y, pixels, pitch
    if function == RELU:
        _activate(int64(RELU), arguments)
    elif function == HARD_SWISH:
        _activate(int64(HARD_SWISH), arguments)
    else:
        _activate(function, arguments)


@kernel
def activate_back(
    x: Floats,
    norm: Floats,
    function: int,
    leak: float,
    dy: Floats,
    dz: Floats,
    sums: Floats,
    pixels: int,
    pitch: int,
) -> None:
    """`dz` is the gradient before the activation. Adds dz and dz * (x - mean) to `sums`."""
    for first in range(0, pixels, BLOCK):
        for lane in range(0, pitch, LANES):
            scale, shift = load(norm, SCALE * pitch + lane), load(norm, SHIFT * pitch + lane)
            mean, plain, weighted = load(norm, MEAN * pitch + lane), splat(0), splat(0)
            for pixel in range(first, min(first + BLOCK, pixels)):
                at = pixel * pitch + lane
                value = load(x, at)
                gradient = load(dy, at) * _evaluate(function, leak, value * scale + shift)[1]
                store(dz, at, gradient)
                plain += gradient
                weighted += gradient * (value - mean)
            store(sums, lane, load(sums, lane) + plain)
            store(sums, pitch + lane, load(sums, pitch + lane) + weighted)


@kernel
def multiply(x: Floats, gate: Floats, y: Floats, gates: int, pixels: int, pitch: int) -> None:
    """Each of the `gates` is one pixel, which multiplies a run of `pixels` pixels of x."""
    for run in range(gates):
        for pixel in range(run * pixels, (run + 1) * pixels):
            for lane in range(0, pitch, LANES):
                at = pixel * pitch + lane
                store(y, at, load(x, at) * load(gate, run * pitch + lane))


@kernel
def gate_gradient(
    x: Floats, dy: Floats, d_gate: Floats, gates: int, pixels: int, pitch: int
) -> None:
    for run in range(gates):
        for lane in range(0, pitch, LANES):
            total = splat(0)
            for pixel in range(run * pixels, (run + 1) * pixels):
                total += load(x, pixel * pitch + lane) * load(dy, pixel * pitch + lane)
            store(d_gate, run * pitch + lane, total)


@kernel
def drop(
    x: Floats,
    y: Floats,
    keys: Ints,
    cursor: Ints,
    salt: int,
    threshold: int,
    scale: float,
    first_image: int,
    images: int,
    pixels: int,
    channels: int,
    pitch: int,
) -> None:
    key = keys[cursor[0]] ^ salt
    for image in range(images):
        for pixel in range(pixels):
            origin = (first_image + image) * pixels * channels + pixel
            for lane in range(0, pitch, LANES):
                places = lane_numbers() * pixels + (origin + lane * pixels)
                at = (image * pixels + pixel) * pitch + lane
                store(y, at, where(_draw(places, key) < threshold, 0, load(x, at) * scale))
