"""Matrix products as calls: how weights are packed, and how columns are cut into panels."""

from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import Call, Private, Within, call
from cnn_cli.backends.cpu.layout import JOB_WORDS, aligned_zeros, grid, share
from cnn_cli.backends.cpu.machine import host

_BLOCK_FLOATS = 6 * 1024
"""How much of the right-hand matrix stays in a first-level cache of 32 KB."""

BIAS_LEAD = 64
"""A bias array starts with this many zeros: one panel of no bias."""
_NO_BIAS = aligned_zeros(BIAS_LEAD)
_ONCE = np.zeros((1, 3), np.int64)


def panel_width(vectors: int) -> int:
    """The width that cuts `vectors` into the fewest, most even panels."""
    panels = -(-vectors // max(host().tile_heights))
    return -(-vectors // panels)


def panel_floats(columns: int) -> int:
    return panel_width(columns // host().lanes) * host().lanes


class Matrix(NamedTuple):
    """Element (i, j) is at `memory + rows[i] + columns[j]`."""

    memory: Any
    rows: np.ndarray
    columns: np.ndarray

    @property
    def transposed(self) -> "Matrix":
        return Matrix(self.memory, self.columns, self.rows)

    @property
    def row_step(self) -> int:
        return int(self.rows[1] - self.rows[0]) if len(self.rows) > 1 else 0

    def part(self, rows: range) -> "Matrix":
        return self._replace(rows=self.rows[rows.start : rows.stop])


def plain(memory: Any, rows: int, columns: int, row_step: int) -> Matrix:
    return Matrix(memory, grid((rows, row_step)), grid((columns, 1)))


def packed(memory: Any, rows: int, columns: int) -> Matrix:
    """A matrix stored a panel at a time, as `multiply` reads it. Columns are whole vectors."""
    step = panel_floats(columns)
    return Matrix(
        memory, grid((rows, step)), grid((-(-columns // step), rows * step), (step, 1))[:columns]
    )


def packed_floats(rows: int, columns: int) -> int:
    step = panel_floats(columns)
    return rows * -(-columns // step) * step


def multiply(
    a: Matrix,
    b: Matrix,
    c: Matrix,
    *,
    accumulate: Any = False,
    cold: bool = False,
    bias: np.ndarray | None = None,
    bias_start: int = 0,
    repeats: np.ndarray = _ONCE,
    biased_repeat: int = 0,
) -> list[Call]:
    """c (+)= a @ b + bias, once for each row of `repeats`, which offsets a, b and c.

    The rows of b are evenly spaced, and the columns of b and c come in whole vectors. c is `cold`
    if it is unlikely to be in cache.
    """
    lanes, steps = host().lanes, len(a.columns)
    vectors = len(c.columns) // lanes
    width = panel_width(vectors)
    starts = np.arange(0, vectors, width)
    jobs = np.zeros((len(repeats), len(starts), JOB_WORDS), np.int64)
    jobs[..., 0] = repeats[:, :1]
    jobs[..., 1] = repeats[:, 1:2] + b.columns[starts * lanes]
    if bias is not None:
        jobs[biased_repeat, :, 2] = BIAS_LEAD + bias_start + starts * lanes
    jobs[..., 3] = np.minimum(vectors - starts, width)
    jobs[..., 4 : 4 + width] = repeats[:, 2:, None] + np.resize(
        c.columns[::lanes], (len(starts), width)
    )
    blocks = -(-steps * width * lanes // _BLOCK_FLOATS)
    product = call(
        "product",
        a=a.memory,
        a_rows=a.rows,
        a_steps=a.columns,
        b=b.memory,
        b_step=b.row_step,
        c=c.memory,
        c_rows=c.rows,
        rows=len(a.rows),
        steps=steps,
        block=-(-steps // blocks),
        jobs=jobs,
        job_count=len(repeats) * len(starts),
        # Repeats sweep through more memory than the cache holds.
        cold=cold or len(repeats) > 1,
        bias=_NO_BIAS if bias is None else bias,
        accumulate=accumulate,
    )
    return [product]


def shuffle(
    source: Matrix, target: Matrix, accumulate: bool = False, copies: int = 1, copy_step: int = 0
) -> Call:
    return call(
        "shuffle",
        source=source.memory,
        source_rows=np.ascontiguousarray(source.rows),
        source_columns=np.ascontiguousarray(source.columns),
        target=target.memory,
        target_rows=np.ascontiguousarray(target.rows),
        target_columns=np.ascontiguousarray(target.columns),
        rows=len(source.rows),
        columns=len(source.columns),
        accumulate=accumulate,
        copies=copies,
        copy_step=copy_step,
    )


def copy_rows(source: Matrix, target: Matrix, accumulate: bool = False) -> Call:
    """A quicker shuffle for plain matrices. Columns that the source lacks are filled with zeros."""
    channels = min(len(source.columns), len(target.columns))
    return call(
        "copy_channels",
        source=Within(source.memory, int(source.rows[0])),
        source_pitch=source.row_step,
        target=Within(target.memory, int(target.rows[0])),
        target_pitch=target.row_step,
        channels=channels,
        spare=len(target.columns) - channels,
        accumulate=accumulate,
        pixels=len(source.rows),
    )


def shared_shuffle(source: Matrix, target: Matrix, threads: int, thread: int) -> Call:
    """One thread's part of a copy. A private source is summed over every thread."""
    copies, copy_step = 1, 0
    if isinstance(source.memory, Private):
        copies, copy_step = threads, source.memory.step
        source = source._replace(memory=source.memory.all)
    # Cutting the columns instead would have threads writing to the same cache lines.
    part = share(len(source.rows), threads, thread)
    return shuffle(source.part(part), target.part(part), copies=copies, copy_step=copy_step)
