"""Matrix products through tables of offsets, which every kind of convolution reduces to."""

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, kernel
from cnn_cli.backends.cpu.kernels.simd import product_tile, shifted
from cnn_cli.backends.cpu.machine import host


def _define(width: int, height: int) -> None:
    whole, half, sliver = (product_tile(rows, width) for rows in (height, 4, 2))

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
        bias: Floats,
        accumulate: bool,
    ) -> None:
        """A job is offsets into a, b and bias, then into c for each of its vectors.

        Steps are taken a block at a time, so that the block of b stays in the first-level cache.
        `bias` starts with a panel of zeros, for every block but the first.
        """
        for job in range(0, job_count * (3 + width), 3 + width):
            left, right = shifted(a, jobs[job]), shifted(b, jobs[job + 1])
            first = 0
            while first < steps:
                last = min(first + block, steps)
                start = shifted(bias, 0 if first else jobs[job + 2])
                operands = (left, a_rows, a_steps, right, b_step, c, c_rows, jobs, job + 3, start)
                row = 0
                while row < rows:
                    arguments = operands + (row, rows, first, last, accumulate or first)  # noqa: RUF005
                    if rows - row > 4:
                        whole(*arguments)
                    elif rows - row > 2:
                        half(*arguments)
                    else:
                        sliver(*arguments)
                    row += height
                first = last

    kernel(product, f"product_{width}")


for _width, _height in host().tile_heights.items():
    _define(_width, _height)
