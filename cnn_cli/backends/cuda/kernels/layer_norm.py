"""Layer norm and its gradients. Without EPS, it is a plain gain for each channel.

`norm` is the gains, then any biases. MAP is a `PixelTiles`.
"""

import triton
import triton.language as tl

from cnn_cli.backends.cuda.kernels.shared import add_up, read


@triton.jit
def _part(first: tl.tensor, MAP: tl.constexpr) -> tuple:
    """The channels from `first`, their places in the map, and which of those hold a value."""
    pixel = (tl.program_id(0) * MAP.rows + tl.arange(0, MAP.rows))[:, None]
    c = first + tl.arange(0, MAP.lanes)[None, :]
    return c, pixel * MAP.pitch + c, (pixel < MAP.pixels) & (c < MAP.channels)


@triton.jit
def _statistics(x: tl.tensor, EPS: tl.constexpr, MAP: tl.constexpr) -> tuple:
    """Each pixel's mean, and 1 / its deviation."""
    rows: tl.constexpr = MAP.rows
    mean, inverse = tl.zeros((rows, 1), tl.float32), tl.full((rows, 1), 1, tl.float32)
    if EPS is not None:
        variance = tl.zeros_like(mean)
        for first in range(0, MAP.pitch, MAP.lanes):
            _, at, real = _part(first, MAP)
            mean += tl.sum(read(x, at, real), 1, keep_dims=True) / MAP.channels
        for first in range(0, MAP.pitch, MAP.lanes):
            _, at, real = _part(first, MAP)
            centred = tl.where(real, read(x, at, real) - mean, 0.0)
            variance += tl.sum(centred * centred, 1, keep_dims=True) / MAP.channels
        inverse /= tl.sqrt(variance + EPS)
    return mean, inverse


@triton.jit
def layer_norm(
    x: tl.tensor, norm: tl.tensor, y: tl.tensor, EPS: tl.constexpr, MAP: tl.constexpr
) -> None:
    mean, inverse = _statistics(x, EPS, MAP)
    for first in range(0, MAP.pitch, MAP.lanes):
        c, at, real = _part(first, MAP)
        value = (read(x, at, real) - mean) * inverse * read(norm, c, c < MAP.pitch)
        if EPS is not None:
            value += read(norm, MAP.pitch + c, c < MAP.pitch)
        tl.store(y + at, value, (c < MAP.pitch) & (at < MAP.pixels * MAP.pitch))


@triton.jit
def layer_norm_back(
    x: tl.tensor,
    norm: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    d_norm: tl.tensor,
    EPS: tl.constexpr,
    MAP: tl.constexpr,
) -> None:
    mean, inverse = _statistics(x, EPS, MAP)
    offset, slope = tl.zeros_like(mean), tl.zeros_like(mean)
    for first in range(0, MAP.pitch, MAP.lanes):
        c, at, real = _part(first, MAP)
        standard, gradient = (read(x, at, real) - mean) * inverse, read(dy, at, real)
        add_up(d_norm, gradient * standard, c, MAP.pitch)
        if EPS is not None:
            add_up(d_norm + MAP.pitch, gradient, c, MAP.pitch)
            dz = gradient * read(norm, c, c < MAP.pitch)
            offset += tl.sum(dz, 1, keep_dims=True) / MAP.channels
            slope += tl.sum(dz * standard, 1, keep_dims=True) / MAP.channels
    if dx is not None:
        for first in range(0, MAP.pitch, MAP.lanes):
            c, at, real = _part(first, MAP)
            dz = read(dy, at, real) * read(norm, c, c < MAP.pitch) - offset
            if EPS is not None:
                dz -= (read(x, at, real) - mean) * inverse * slope
            tl.store(dx + at, dz * inverse, real)
