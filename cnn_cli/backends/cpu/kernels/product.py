"""Matrix products through tables of offsets, which every kind of convolution reduces to."""

from typing import Any

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, inlined, kernel
from cnn_cli.backends.cpu.kernels.simd import product_tile, shifted
from cnn_cli.backends.cpu.layout import JOB_WORDS
from cnn_cli.backends.cpu.machine import host

_HEIGHTS = host().tile_heights
_WIDEST = max(_HEIGHTS)


def _tiles_up_to(width: int) -> Any:
    """A function that runs the right tile for a width and the rows left, and gives its height."""
    height = _HEIGHTS[width]
    whole, half, sliver = (product_tile(rows, width) for rows in (height, 4, 2))
    full = product_tile(height, width, full=True)

    @inlined
    def this_wide(_: int, rows: int, arguments: tuple) -> int:
        if rows >= height:
            full(*arguments)
        elif rows > 4:
            whole(*arguments)
        elif rows > 2:
            half(*arguments)
        else:
            sliver(*arguments)
        return height

    if width == 1:
        return this_wide
    narrower = _tiles_up_to(width - 1)

    @inlined
    def any_width(wide: int, rows: int, arguments: tuple) -> int:
        return (
            this_wide(wide, rows, arguments) if wide == width else narrower(wide, rows, arguments)
        )

    return any_width


_run_tile = _tiles_up_to(_WIDEST)


@kernel
def product(
    a: Floats,
    a_rows: Words,
    a_steps: Words,
    b: Floats,
    b_step: int,
    c: Floats,
    c_rows: Words,
    rows: int,
    steps: int,
    block: int,
    jobs: Words,
    job_count: int,
    cold: bool,
    bias: Floats,
    accumulate: bool,
) -> None:
    """A job is a panel: see JOB_WORDS.

    Steps are taken a block at a time, so that the block of b stays in the first-level cache.
    `bias` starts with a panel of zeros, for every block but the first.
    """
    for job in range(0, job_count * JOB_WORDS, JOB_WORDS):
        left, right = shifted(a, jobs[job]), shifted(b, jobs[job + 1])
        first = 0
        while first < steps:
            last = min(first + block, steps)
            start = shifted(bias, 0 if first else jobs[job + 2])
            operands = (left, a_rows, a_steps, right, b_step, c, c_rows, jobs, job + 4, start)
            row = 0
            while row < rows:
                place = (row, rows, first, last, accumulate or first, cold)
                row += _run_tile(jobs[job + 3], rows - row, operands + place)
            first = last
