"""How the CPU back end lays values out in memory."""

import numpy as np

from cnn_cli.backends.cpu.machine import host

SCALE, SHIFT, MEAN, INVERSE, SLOPE, OFFSET = range(6)
"""The rows of a batch norm's table: z = x * SCALE + SHIFT, INVERSE = 1 / deviation, and
dx = dz * SCALE + (x - MEAN) * SLOPE + OFFSET."""
NORM_ROWS = 6

RELU, RELU6, LEAKY_RELU, HARD_SIGMOID, HARD_SWISH, GELU, SILU, SIGMOID, TANH = range(9)
IDENTITY = -1
"""The activations that the kernels know."""

LINE = 16
"""Floats in a cache line."""

JOB_WORDS = 8
"""A panel of a product: its offsets into a, b and the bias, its width in vectors, and the offset of
each of those vectors in a row of c."""

QUAD_WORDS = 10
"""Four pixels of a depthwise convolution that use the same taps: their offsets in x, their offsets
in y, and where their run of taps starts and stops."""


def round_up(count: int, multiple: int) -> int:
    return -(-count // multiple) * multiple


def pitch_of(channels: int) -> int:
    return round_up(channels, host().lanes)


def staggered(floats: int) -> int:
    """An odd number of cache lines, so that rows this far apart fall in different cache sets."""
    return (round_up(floats, LINE) // LINE | 1) * LINE


def aligned_zeros(floats: int) -> np.ndarray:
    """Zeros that start on a cache line."""
    block = np.zeros(floats + LINE, np.float32)
    start = -block.ctypes.data // 4 % LINE
    return block[start : start + floats]


def grid(*axes: tuple[int, int]) -> np.ndarray:
    """The offsets that nested loops of (count, step) visit, outermost first."""
    offsets = np.zeros(1, np.int64)
    for count, step in axes:
        offsets = (offsets[:, None] + np.arange(count, dtype=np.int64) * step).ravel()
    return offsets


def cuts(items: range, count: int) -> list[range]:
    """`count` nearly equal runs of `items`."""
    return [
        items[len(items) * part // count : len(items) * (part + 1) // count]
        for part in range(count)
    ]


def share(total: int, parts: int, part: int) -> range:
    """One of `parts` nearly equal runs of `total` items."""
    return cuts(range(total), parts)[part]
