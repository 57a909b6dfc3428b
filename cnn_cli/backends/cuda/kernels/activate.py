"""Batch norm, an activation and a pool in one pass, and their gradients.

A program takes ROWS pixels by LANES channels at a time, and strides over the rest. DOWN and ACROSS
are the pool's `Slide` along each axis. A max pool runs first, and picks the values that would win
after the norm. `table` has rows for the scale, shift, mean and 1 / deviation.
"""

import triton
import triton.language as tl

from cnn_cli.backends.cuda.kernels.shared import (
    DENSITY_AT_ZERO,
    NORM_MOMENTUM,
    SCHEDULE_COLUMNS,
    add_up,
    normal_tail,
    read,
)


@triton.jit
def _evaluate(x: tl.tensor, FUNCTION: tl.constexpr) -> tuple:
    """The value and the slope of an `Activation`. A NaN stays one, so that divergence shows."""
    if FUNCTION is None:
        y, slope = x, tl.full(x.shape, 1, tl.float32)
    elif FUNCTION.kind == "relu":
        y, slope = tl.where(x < 0, 0.0, x), tl.where(x > 0, 1.0, 0.0)
    elif FUNCTION.kind == "gelu":
        bell = tl.exp(-0.5 * x * x)
        tail = normal_tail(tl.abs(x), bell)
        below = tl.where(x > 0, 1 - tail, tail)
        y, slope = x * below, below + x * bell * DENSITY_AT_ZERO
    elif FUNCTION.kind == "tanh":
        y = 2 * tl.sigmoid(2 * x) - 1
        slope = 1 - y * y
    elif FUNCTION.kind == "sigmoid":
        y = tl.sigmoid(x)
        slope = y * (1 - y)
    elif FUNCTION.kind == "silu":
        gate = tl.sigmoid(x)
        y, slope = x * gate, gate * (1 + x * (1 - gate))
    elif FUNCTION.kind == "relu6":
        y = tl.where(x < 0, 0.0, tl.where(x > 6, 6.0, x))
        slope = tl.where((x > 0) & (x < 6), 1.0, 0.0)
    elif FUNCTION.kind == "leakyrelu":
        slope = tl.where(x > 0, 1.0, FUNCTION.slope)
        y = x * slope
    else:
        tl.static_assert(FUNCTION.kind == "hardsigmoid" or FUNCTION.kind == "hardswish")
        y = tl.where(x < -3, 0.0, tl.where(x > 3, 1.0, x / 6 + 0.5))
        slope = tl.where(tl.abs(x) < 3, 1 / 6, 0.0)
        if FUNCTION.kind == "hardswish":
            y, slope = x * y, y + x * slope
    return y, slope


@triton.jit
def _channels(LANES: tl.constexpr) -> tl.tensor:
    return (tl.program_id(1) * LANES + tl.arange(0, LANES))[None, :]


@triton.jit
def _pixels(turn: tl.tensor, ROWS: tl.constexpr) -> tl.tensor:
    return ((turn * tl.num_programs(0) + tl.program_id(0)) * ROWS + tl.arange(0, ROWS))[:, None]


@triton.jit
def channel_sums(
    x: tl.tensor,
    sums: tl.tensor,
    SQUARES: tl.constexpr,
    PIXELS: tl.constexpr,
    PITCH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    TURNS: tl.constexpr,
) -> None:
    """With SQUARES, of x - its first pixel, so that a large mean cannot swamp a small variance."""
    c = _channels(LANES)
    pivot = read(x, c, c < PITCH) if SQUARES else 0.0
    plain, squares = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    for turn in tl.range(TURNS, loop_unroll_factor=2):
        pixel = _pixels(turn, ROWS)
        wanted = (pixel < PIXELS) & (c < PITCH)
        value = tl.where(wanted, read(x, pixel * PITCH + c, wanted) - pivot, 0.0)
        plain += value
        squares += value * value
    add_up(sums, plain, c, PITCH)
    if SQUARES:
        add_up(sums + PITCH, squares, c, PITCH)


@triton.jit
def activate(
    x: tl.tensor,
    y: tl.tensor,
    picked: tl.tensor,
    winners: tl.tensor,
    shares: tl.tensor,
    norm: tl.tensor,
    statistics: tl.tensor,
    sums: tl.tensor,
    table: tl.tensor,
    schedule: tl.tensor,
    cursor: tl.tensor,
    EPS: tl.constexpr,
    FUNCTION: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    IMAGES: tl.constexpr,
    PITCH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    TURNS: tl.constexpr,
) -> None:
    """`norm` is the gains then the biases, and `statistics` the running means then variances."""
    c = _channels(LANES)
    real = c < PITCH
    scale, shift = 1.0, 0.0
    if norm is not None:
        if sums is None:
            mean, variance = read(statistics, c, real), read(statistics, PITCH + c, real)
        else:
            count: tl.constexpr = IMAGES * DOWN.inputs * ACROSS.inputs
            offset = read(sums, c, real) / count
            mean = read(x, c, real) + offset
            variance = tl.maximum(read(sums, PITCH + c, real) / count - offset * offset, 0.0)
        inverse = 1 / tl.sqrt(variance + EPS)
        scale = read(norm, c, real) * inverse
        shift = read(norm, PITCH + c, real) - mean * scale
        if sums is not None:  # noqa: SIM102 (only the outer test is made at compile time)
            if tl.program_id(0) == 0:
                tl.store(table + c, scale, real)
                tl.store(table + PITCH + c, shift, real)
                tl.store(table + 2 * PITCH + c, mean, real)
                tl.store(table + 3 * PITCH + c, inverse, real)
                momentum = tl.load(schedule + tl.load(cursor) * SCHEDULE_COLUMNS + NORM_MOMENTUM)
                unbiased = variance * (count / (count - 1) if count > 1 else 1.0)
                old_mean, old = read(statistics, c, real), read(statistics, PITCH + c, real)
                # Threads that hold the same channel must all read before any of them writes.
                tl.debug_barrier()
                tl.store(statistics + c, old_mean + momentum * (mean - old_mean), real)
                tl.store(statistics + PITCH + c, old + momentum * (unbiased - old), real)

    taps: tl.constexpr = DOWN.taps * ACROSS.taps
    for turn in range(TURNS):
        pixel = _pixels(turn, ROWS)
        wanted = (pixel < IMAGES * DOWN.outputs * ACROSS.outputs) & real
        image = pixel // (DOWN.outputs * ACROSS.outputs)
        top = pixel // ACROSS.outputs % DOWN.outputs * DOWN.step + DOWN.start
        left = pixel % ACROSS.outputs * ACROSS.step + ACROSS.start
        best = tl.zeros((ROWS, LANES), tl.float32)
        winner = tl.full((ROWS, LANES), -1, tl.int32)
        for tap in tl.range(taps, loop_unroll_factor=taps if taps < 16 else 16):
            row, column = top + tap // ACROSS.taps, left + tap % ACROSS.taps
            inside = (row >= 0) & (row < DOWN.inputs) & (column >= 0) & (column < ACROSS.inputs)
            value = read(
                x,
                ((image * DOWN.inputs + row) * ACROSS.inputs + column) * PITCH + c,
                wanted & inside,
            )
            if shares is None:
                better = inside & ((winner < 0) | (value * scale > best * scale))
                best, winner = tl.where(better, value, best), tl.where(better, tap, winner)
            else:
                best += value
        if shares is not None:
            best *= tl.load(shares + pixel % (DOWN.outputs * ACROSS.outputs))
        at = pixel * PITCH + c
        if winners is not None:
            tl.store(winners + at, winner, wanted)
        if picked is not None:
            tl.store(picked + at, best, wanted)
        tl.store(y + at, _evaluate(best * scale + shift, FUNCTION)[0], wanted)


@triton.jit
def norm_gradients(
    picked: tl.tensor,
    dy: tl.tensor,
    table: tl.tensor,
    d_norm: tl.tensor,
    FUNCTION: tl.constexpr,
    PIXELS: tl.constexpr,
    PITCH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    TURNS: tl.constexpr,
) -> None:
    c = _channels(LANES)
    real = c < PITCH
    scale, shift = read(table, c, real), read(table, PITCH + c, real)
    mean = read(table, 2 * PITCH + c, real)
    plain, weighted = tl.zeros((ROWS, LANES), tl.float32), tl.zeros((ROWS, LANES), tl.float32)
    for turn in tl.range(TURNS, loop_unroll_factor=2):
        pixel = _pixels(turn, ROWS)
        at, wanted = pixel * PITCH + c, (pixel < PIXELS) & real
        value = read(picked, at, wanted)
        dz = read(dy, at, wanted) * _evaluate(value * scale + shift, FUNCTION)[1]
        plain += dz
        weighted += dz * (value - mean)
    add_up(d_norm, weighted * read(table, 3 * PITCH + c, real), c, PITCH)
    add_up(d_norm + PITCH, plain, c, PITCH)


@triton.jit
def activate_back(
    x: tl.tensor,
    picked: tl.tensor,
    winners: tl.tensor,
    shares: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    table: tl.tensor,
    d_norm: tl.tensor,
    d_bias: tl.tensor,
    FUNCTION: tl.constexpr,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    IMAGES: tl.constexpr,
    PITCH: tl.constexpr,
    ROWS: tl.constexpr,
    LANES: tl.constexpr,
    TURNS: tl.constexpr,
) -> None:
    """Each input pixel gathers from the windows that cover it. `d_bias` gets the sums of dx."""
    count: tl.constexpr = IMAGES * DOWN.inputs * ACROSS.inputs
    c = _channels(LANES)
    real = c < PITCH
    scale, shift = 1.0, 0.0
    if table is not None:
        scale, shift = read(table, c, real), read(table, PITCH + c, real)
        mean = read(table, 2 * PITCH + c, real)
        slope = read(d_norm, c, real) * read(table, 3 * PITCH + c, real) / count
        offset = read(d_norm, PITCH + c, real) / count
    tall: tl.constexpr = (DOWN.taps + DOWN.step - 1) // DOWN.step
    wide: tl.constexpr = (ACROSS.taps + ACROSS.step - 1) // ACROSS.step
    sums = tl.zeros((ROWS, LANES), tl.float32)
    for turn in range(TURNS):
        pixel = _pixels(turn, ROWS)
        wanted = (pixel < count) & real
        image = pixel // (DOWN.inputs * ACROSS.inputs)
        row, column = (
            pixel // ACROSS.inputs % DOWN.inputs - DOWN.start,
            pixel % ACROSS.inputs - ACROSS.start,
        )
        dz = tl.zeros((ROWS, LANES), tl.float32)
        for cover in range(tall * wide):
            v, u = row // DOWN.step - cover // wide, column // ACROSS.step - cover % wide
            tap_row, tap_column = row - v * DOWN.step, column - u * ACROSS.step
            inside = (v >= 0) & (v < DOWN.outputs) & (tap_row < DOWN.taps)
            inside &= (u >= 0) & (u < ACROSS.outputs) & (tap_column < ACROSS.taps)
            at = ((image * DOWN.outputs + v) * ACROSS.outputs + u) * PITCH + c
            part = read(dy, at, wanted & inside)
            if winners is not None:
                winner = tl.load(winners + at, wanted & inside, other=0)
                part = tl.where(winner == tap_row * ACROSS.taps + tap_column, part, 0.0)
            if shares is not None:
                part *= read(shares, v * ACROSS.outputs + u, inside)
            if FUNCTION is not None:
                part *= _evaluate(read(picked, at, wanted & inside) * scale + shift, FUNCTION)[1]
            dz += part
        if table is not None:
            dz = scale * (dz - offset - (read(x, pixel * PITCH + c, wanted) - mean) * slope)
        tl.store(dx + pixel * PITCH + c, dz, wanted)
        sums += dz
    if d_bias is not None:
        add_up(d_bias, sums, c, PITCH)
