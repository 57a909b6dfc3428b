"""Convolution and both its gradients as implicit matrix products, on tensor cores.

Weights are a matrix with a row for each (tap, input channel) and a column for each filter.
DOWN and ACROSS are the window's `Slide` along each axis of x, which has PITCH values a pixel.
"""

import triton
import triton.language as tl


@triton.jit
def _along(outputs: tl.tensor, taps: tl.tensor, AXIS: tl.constexpr) -> tuple:
    place = (outputs * AXIS.step + AXIS.start)[:, None] + (taps * AXIS.gap)[None, :]
    inside = (place >= 0) & (place < AXIS.inputs * AXIS.divisor)
    if AXIS.divisor > 1:
        inside &= place % AXIS.divisor == 0
        place //= AXIS.divisor
    return place, inside


@triton.jit
def _patches(
    x: tl.tensor,
    m: tl.tensor,
    k: tl.tensor,
    wanted: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    PITCH: tl.constexpr,
) -> tl.tensor:
    """Rows `m` and columns `k` of the im2col matrix, which is never stored."""
    tap = k // PITCH
    row, row_inside = _along(m // ACROSS.outputs % DOWN.outputs, tap // ACROSS.taps, DOWN)
    column, column_inside = _along(m % ACROSS.outputs, tap % ACROSS.taps, ACROSS)
    image = m // (DOWN.outputs * ACROSS.outputs) * (DOWN.inputs * ACROSS.inputs)
    at = (image[:, None] + row * ACROSS.inputs + column) * PITCH + (k % PITCH)[None, :]
    return tl.load(x + at, wanted & row_inside & column_inside, other=0)


@triton.jit
def convolve(
    x: tl.tensor,
    weights: tl.tensor,
    bias: tl.tensor,
    y: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    PITCH: tl.constexpr,
    BACKWARD: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
) -> None:
    """y = patches(x) @ weights + bias. BACKWARD, x is dy, and each tap's weights are transposed."""
    across: tl.constexpr = (N + TILE_N - 1) // TILE_N
    m = tl.program_id(0) // across * TILE_M + tl.arange(0, TILE_M)
    n = tl.program_id(0) % across * TILE_N + tl.arange(0, TILE_N)
    total = tl.zeros((TILE_M, TILE_N), tl.float32)
    for first in range(0, K, TILE_K):
        k = tl.multiple_of(first, TILE_K) + tl.arange(0, TILE_K)
        left = _patches(x, m, k, (m < M)[:, None] & (k < K)[None, :], DOWN, ACROSS, PITCH)
        if BACKWARD:
            at = (k // PITCH * (N * PITCH) + k % PITCH)[:, None] + n[None, :] * PITCH
        else:
            at = k[:, None] * N + n[None, :]
        right = tl.load(weights + at, (k < K)[:, None] & (n < N)[None, :], other=0)
        total = tl.dot(left, right, total, input_precision="tf32x3")
    if bias is not None:
        total += tl.load(bias + n, n < N)[None, :]
    tl.store(y + m[:, None] * N + n[None, :], total, (m < M)[:, None] & (n < N)[None, :])


@triton.jit
def weight_gradient(
    x: tl.tensor,
    dy: tl.tensor,
    gradients: tl.tensor,
    DOWN: tl.constexpr,
    ACROSS: tl.constexpr,
    PITCH: tl.constexpr,
    M: tl.constexpr,
    N: tl.constexpr,
    K: tl.constexpr,
    TILE_M: tl.constexpr,
    TILE_N: tl.constexpr,
    TILE_K: tl.constexpr,
    SPAN: tl.constexpr,
) -> None:
    """gradients += patches(x)' @ dy, each program summing over SPAN pixels."""
    across: tl.constexpr = (N + TILE_N - 1) // TILE_N
    k = tl.program_id(0) // across * TILE_K + tl.arange(0, TILE_K)
    n = tl.program_id(0) % across * TILE_N + tl.arange(0, TILE_N)
    total = tl.zeros((TILE_K, TILE_N), tl.float32)
    for first in range(0, SPAN, TILE_M):
        m = tl.program_id(1) * SPAN + first + tl.arange(0, TILE_M)
        left = _patches(x, m, k, (m < M)[:, None] & (k < K)[None, :], DOWN, ACROSS, PITCH)
        right = tl.load(
            dy + m[:, None] * N + n[None, :], (m < M)[:, None] & (n < N)[None, :], other=0
        )
        total = tl.dot(tl.trans(left), right, total, input_precision="tf32x3")
    at = k[:, None] * N + n[None, :]
    tl.atomic_add(gradients + at, total, (k < K)[:, None] & (n < N)[None, :], sem="relaxed")
