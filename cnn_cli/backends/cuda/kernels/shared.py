"""What the kernels share, with every back end's formulas and constants in Triton's form."""

from types import FunctionType
from typing import Any

import triton
import triton.language as tl

from cnn_cli.backends import plan
from cnn_cli.graph.ops import activations, dropout

DENSITY_AT_ZERO = tl.constexpr(activations.DENSITY_AT_ZERO)
ADAM_EPS = tl.constexpr(plan.ADAM_EPS)
SCHEDULE_COLUMNS = tl.constexpr(plan.SCHEDULE_COLUMNS)
RATE = tl.constexpr(plan.RATE)
MOMENTUM = tl.constexpr(plan.MOMENTUM)
FIRST_DEBIAS = tl.constexpr(plan.FIRST_DEBIAS)
SECOND_DEBIAS = tl.constexpr(plan.SECOND_DEBIAS)
NORM_MOMENTUM = tl.constexpr(plan.NORM_MOMENTUM)


def _adopted(function: Any) -> Any:
    """Triton wants a function's globals to hold its language, and constants of its own type."""
    return triton.jit(FunctionType(function.__code__, globals() | {"Any": tl.tensor}))


draw = _adopted(dropout.draw)
normal_tail = _adopted(activations.normal_tail)


@triton.jit
def read(array: tl.tensor, at: tl.tensor, wanted: tl.tensor) -> tl.tensor:
    return tl.load(array + at, wanted, other=0).to(tl.float32)


@triton.jit
def add_up(target: tl.tensor, values: tl.tensor, c: tl.tensor, PITCH: tl.constexpr) -> None:
    tl.atomic_add(target + c, tl.sum(values, 0, keep_dims=True), c < PITCH, sem="relaxed")
