"""Filtering a padded, channels-last picture, each channel alone.

The picture's sizes are arguments, so a batch of different pictures compiles nothing more.
"""

import triton
import triton.language as tl


@triton.jit
def correlate_taps(
    x: tl.tensor,
    places: tl.tensor,
    weights: tl.tensor,
    y: tl.tensor,
    x_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    TAPS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
) -> None:
    """A multiply-add for each weight. `places` has the row and column of each."""
    tiles = tl.cdiv(width * CHANNELS, LANES)
    row = tl.program_id(0) // tiles * ROWS + tl.arange(0, ROWS)[:, None]
    lane = tl.program_id(0) % tiles * LANES + tl.arange(0, LANES)[None, :]
    inside = (row < height) & (lane < width * CHANNELS)
    corner = (row * DOWN * x_width + lane // CHANNELS * (ACROSS - 1)) * CHANNELS + lane
    total = tl.zeros((ROWS, LANES), tl.float32)
    for tap in tl.range(TAPS, loop_unroll_factor=min(TAPS, 9)):
        offset = (tl.load(places + 2 * tap) * x_width + tl.load(places + 2 * tap + 1)) * CHANNELS
        total += tl.load(x + offset + corner, inside) * tl.load(weights + tap)
    tl.store(y + row * width * CHANNELS + lane, total, inside)


@triton.jit
def correlate_bands(
    x: tl.tensor,
    bands: tl.tensor,
    y: tl.tensor,
    x_width: tl.tensor,
    height: tl.tensor,
    width: tl.tensor,
    CHANNELS: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    GAP: tl.constexpr,
    TAPS: tl.constexpr,
    STEPS: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    DEPTH: tl.constexpr,
) -> None:
    """On tensor cores: each of the TAPS rows of weights is a banded matrix.

    A band is stored as LANES outputs by STEPS * DEPTH inputs.
    """
    channel, tile = tl.program_id(0) % CHANNELS, tl.program_id(0) // CHANNELS
    tiles = tl.cdiv(width, LANES)
    row, first = tile // tiles * ROWS + tl.arange(0, ROWS)[:, None], tile % tiles * LANES
    lane = tl.arange(0, LANES)[None, :]
    total = tl.zeros((ROWS, LANES), tl.float32)
    for turn in range(TAPS * STEPS):
        tap, along = turn // STEPS, turn % STEPS * DEPTH + tl.arange(0, DEPTH)
        column = first * ACROSS + along[None, :]
        at = ((row * DOWN + tap * GAP) * x_width + column) * CHANNELS + channel
        left = tl.load(x + at, (row < height) & (column < x_width), other=0)
        right = tl.load(bands + (tap * LANES + lane) * (STEPS * DEPTH) + along[:, None])
        total = tl.dot(left, right, total, input_precision="tf32x3")
    at = (row * width + first + lane) * CHANNELS + channel
    tl.store(y + at, total, (row < height) & (first + lane < width))
