"""Dot-product attention and its gradients, a tile at a time, so that no score is ever stored.

A pixel of x has the queries, then the keys, then the values. SIZES is a `Heads`. `log_sums` keeps
the log of each softmax's denominator, from which the gradients rebuild its shares.
"""

import triton
import triton.language as tl


@triton.jit
def _program(SIZES: tl.constexpr) -> tuple:
    """This program's tokens and channels, and where its head starts in x, y and `log_sums`."""
    tiles: tl.constexpr = (SIZES.tokens + SIZES.rows - 1) // SIZES.rows
    head = tl.program_id(0) // tiles
    pixel, channel = head // SIZES.heads * SIZES.tokens, head % SIZES.heads * SIZES.depth
    tokens = tl.program_id(0) % tiles * SIZES.rows + tl.arange(0, SIZES.rows)
    in_x, in_y = pixel * SIZES.x_pitch + channel, pixel * SIZES.y_pitch + channel
    return tokens, tl.program_id(1) * SIZES.lanes, in_x, in_y, head * SIZES.tokens


@triton.jit
def _zeros(ROWS: tl.constexpr, COLUMNS: tl.constexpr) -> tl.tensor:
    return tl.zeros((ROWS, COLUMNS), tl.float32)


@triton.jit
def _tile(tokens: tl.tensor, first: tl.tensor, PITCH: tl.constexpr, SIZES: tl.constexpr) -> tuple:
    """The places of those tokens' channels from `first`, and which of them exist."""
    c = first + tl.arange(0, SIZES.lanes)[None, :]
    return tokens[:, None] * PITCH + c, (tokens[:, None] < SIZES.tokens) & (c < SIZES.depth)


@triton.jit
def _load(
    head: tl.tensor, tokens: tl.tensor, first: tl.tensor, PITCH: tl.constexpr, SIZES: tl.constexpr
) -> tl.tensor:
    at, real = _tile(tokens, first, PITCH, SIZES)
    return tl.load(head + at, real, other=0)


@triton.jit
def _scores(x: tl.tensor, i: tl.tensor, j: tl.tensor, SIZES: tl.constexpr) -> tl.tensor:
    """Of queries `i` with keys `j`."""
    total = _zeros(SIZES.rows, SIZES.rows)
    for first in range(0, SIZES.depth, SIZES.lanes):
        queries = _load(x, i, first, SIZES.x_pitch, SIZES)
        keys = _load(x + SIZES.heads * SIZES.depth, j, first, SIZES.x_pitch, SIZES)
        total = tl.dot(queries, tl.trans(keys), total, input_precision="tf32x3")
    return tl.where(j[None, :] < SIZES.tokens, total * SIZES.depth**-0.5, -float("inf"))


@triton.jit
def attend(x: tl.tensor, y: tl.tensor, log_sums: tl.tensor, SIZES: tl.constexpr) -> None:
    """The softmax is online: its sums are rescaled whenever a higher score turns up."""
    i, channel, in_x, in_y, in_sums = _program(SIZES)
    total, sums = _zeros(SIZES.rows, SIZES.lanes), tl.zeros(i.shape, tl.float32)
    highest = tl.full(i.shape, -float("inf"), tl.float32)
    for first in range(0, SIZES.tokens, SIZES.rows):
        j = first + tl.arange(0, SIZES.rows)
        scores = _scores(x + in_x, i, j, SIZES)
        higher = tl.maximum(highest, tl.max(scores, 1))
        odds, kept = tl.exp(scores - higher[:, None]), tl.exp(highest - higher)
        values = _load(x + in_x + 2 * SIZES.heads * SIZES.depth, j, channel, SIZES.x_pitch, SIZES)
        total *= kept[:, None]
        total = tl.dot(odds.to(values.dtype), values, total, input_precision="tf32x3")
        highest, sums = higher, sums * kept + tl.sum(odds, 1)
    at, real = _tile(i, channel, SIZES.y_pitch, SIZES)
    tl.store(y + in_y + at, total / sums[:, None], real)
    if log_sums is not None:
        wanted = (i < SIZES.tokens) & (channel == 0)
        tl.store(log_sums + in_sums + i, highest + tl.log(sums), wanted)


@triton.jit
def attend_back(
    x: tl.tensor,
    y: tl.tensor,
    log_sums: tl.tensor,
    dy: tl.tensor,
    dx: tl.tensor,
    PART: tl.constexpr,
    SIZES: tl.constexpr,
) -> None:
    """The gradient of the queries (PART 0), the keys (1) or the values (2)."""
    own, channel, in_x, in_y, in_sums = _program(SIZES)
    third: tl.constexpr = SIZES.heads * SIZES.depth
    total = _zeros(SIZES.rows, SIZES.lanes)
    for start in range(0, SIZES.tokens, SIZES.rows):
        others = start + tl.arange(0, SIZES.rows)
        i, j = (own, others) if PART == 0 else (others, own)
        log_sum = tl.load(log_sums + in_sums + i, i < SIZES.tokens, other=0)
        left = tl.exp(_scores(x + in_x, i, j, SIZES) - log_sum[:, None])
        if PART == 2:
            right = _load(dy + in_y, i, channel, SIZES.y_pitch, SIZES)
        else:
            # A score's gradient is its share times dy . (its value - y).
            along = tl.zeros_like(left)
            for first in range(0, SIZES.depth, SIZES.lanes):
                gradient = _load(dy + in_y, i, first, SIZES.y_pitch, SIZES)
                values = _load(x + in_x + 2 * third, j, first, SIZES.x_pitch, SIZES)
                mixed = _load(y + in_y, i, first, SIZES.y_pitch, SIZES).to(tl.float32)
                along = tl.dot(gradient, tl.trans(values), along, input_precision="tf32x3")
                along -= tl.sum(gradient * mixed, 1, keep_dims=True)
            left *= along * SIZES.depth**-0.5
            right = _load(x + in_x + (1 - PART) * third, others, channel, SIZES.x_pitch, SIZES)
        left = left if PART == 0 else tl.trans(left)
        total = tl.dot(left.to(right.dtype), right, total, input_precision="tf32x3")
    at, real = _tile(own, channel, SIZES.x_pitch, SIZES)
    tl.store(dx + in_x + PART * third + at, total, real)
