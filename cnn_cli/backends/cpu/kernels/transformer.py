"""Layer norm, and attention's softmax."""

from cnn_cli.backends.cpu.kernels.activate import decay
from cnn_cli.backends.cpu.kernels.registry import Floats, inlined, kernel
from cnn_cli.backends.cpu.kernels.simd import (
    LANES,
    Vector,
    lane_numbers,
    lane_sum,
    load,
    splat,
    sqrt,
    store,
    where,
)


@inlined
def _statistics(x: Floats, at: int, channels: int, eps: float) -> tuple[Vector, Vector]:
    """The mean of a pixel's channels, and 1 / their deviation."""
    last = (channels - 1) // LANES * LANES
    real, tail = lane_numbers() < channels - last, load(x, at + last)
    total = where(real, tail, 0)
    for lane in range(0, last, LANES):
        total += load(x, at + lane)
    mean = lane_sum(total) / channels
    squares = where(real, (tail - mean) * (tail - mean), 0)
    for lane in range(0, last, LANES):
        centred = load(x, at + lane) - mean
        squares += centred * centred
    return mean, 1 / sqrt(lane_sum(squares) / channels + eps)


@kernel
def layer_norm(
    x: Floats,
    gain: Floats,
    bias: Floats,
    y: Floats,
    eps: float,
    pixels: int,
    channels: int,
    pitch: int,
) -> None:
    for pixel in range(pixels):
        at = pixel * pitch
        mean, inverse = _statistics(x, at, channels, eps)
        for lane in range(0, pitch, LANES):
            standard = (load(x, at + lane) - mean) * inverse
            store(y, at + lane, standard * load(gain, lane) + load(bias, lane))


@kernel
def layer_norm_back(
    x: Floats,
    gain: Floats,
    dy: Floats,
    dx: Floats,
    d_gain: Floats,
    d_bias: Floats,
    eps: float,
    pixels: int,
    channels: int,
    pitch: int,
) -> None:
    """Adds to `d_gain` and `d_bias`. The gain's spare lanes are zero."""
    for pixel in range(pixels):
        at = pixel * pitch
        mean, inverse = _statistics(x, at, channels, eps)
        plain = along = splat(0)
        for lane in range(0, pitch, LANES):
            standard, gradient = (load(x, at + lane) - mean) * inverse, load(dy, at + lane)
            store(d_gain, lane, load(d_gain, lane) + gradient * standard)
            store(d_bias, lane, load(d_bias, lane) + gradient)
            plain += gradient * load(gain, lane)
            along += gradient * load(gain, lane) * standard
        plain, along = lane_sum(plain) / channels, lane_sum(along) / channels
        for lane in range(0, pitch, LANES):
            standard = (load(x, at + lane) - mean) * inverse
            dz = load(dy, at + lane) * load(gain, lane)
            store(dx, at + lane, (dz - plain - standard * along) * inverse)


@kernel
def softmax(x: Floats, scale: float, panels: int, rows: int, pitch: int) -> None:
    """Of `scale` times each column, in place. Each of the `panels` is a matrix of its own."""
    for panel in range(panels):
        for lane in range(0, pitch, LANES):
            top = panel * rows * pitch + lane
            largest, total = load(x, top), splat(0)
            for row in range(rows):
                at = top + row * pitch
                largest = where(load(x, at) > largest, load(x, at), largest)
            for row in range(rows):
                at = top + row * pitch
                share = decay((largest - load(x, at)) * scale)
                store(x, at, share)
                total += share
            inverse = 1 / total
            for row in range(rows):
                at = top + row * pitch
                store(x, at, load(x, at) * inverse)


@kernel
def softmax_back(y: Floats, dy: Floats, scale: float, panels: int, rows: int, pitch: int) -> None:
    """Turns `dy` into dx."""
    for panel in range(panels):
        for lane in range(0, pitch, LANES):
            top = panel * rows * pitch + lane
            along = splat(0)
            for row in range(rows):
                at = top + row * pitch
                along += load(y, at) * load(dy, at)
            for row in range(rows):
                at = top + row * pitch
                store(dy, at, load(y, at) * (load(dy, at) - along) * scale)
