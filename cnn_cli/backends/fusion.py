"""Rewrites a network's ops into fewer passes over fewer buffers, for the tuned back ends."""

from collections.abc import Callable
from dataclasses import replace
from typing import TypeVar

from cnn_cli.backends.plan import Plan
from cnn_cli.geometry import Window
from cnn_cli.nn.ops import Activate, Add, Convolve, Drop, Flatten, Fork, Op, Pool, Tensor

Buffer = TypeVar("Buffer")

# These never decrease, so a max pool may run before them, on a quarter of the values.
_MONOTONIC = (None, "relu", "sigmoid", "tanh")


def fuse(ops: list[Op], training: bool) -> list[Op]:
    """Equivalent ops, in which every max pool is part of an `Activate`."""
    fused: list[Op] = []
    for op in _without_flatten(ops):
        if isinstance(op, Pool) and op.mode == "max":
            op = Activate(op.x, op.y, pool=op.window)
        last = fused[-1] if fused and fused[-1].y is op.x else None
        if isinstance(op, Activate):
            if isinstance(last, Activate) and (joined := _join(last, op)):
                fused[-1] = joined
                continue
            if isinstance(last, Convolve) and op.norm and training:
                fused[-1] = replace(last, bias_cancels=True)
        fused.append(op)
    return fused


def _join(first: Activate, second: Activate) -> Activate | None:
    function = first.function or second.function
    clash = second.norm or (first.function and second.function) or (first.pool and second.pool)
    if clash or (second.pool and function not in _MONOTONIC):
        return None
    return replace(first, y=second.y, function=function, pool=first.pool or second.pool)


def _without_flatten(ops: list[Op]) -> list[Op]:
    """Let a dense layer read the map itself, where only elementwise ops lie in between."""
    ops = list(ops)
    for start in reversed(range(len(ops))):
        if not isinstance(ops[start], Flatten):
            continue
        x, rewritten = ops[start].x, list[Op]()
        for index, op in enumerate(ops[start + 1 :], start + 1):
            if op.x is not ops[index - 1].y:
                break
            if isinstance(op, Convolve):
                window = Window.over(x.shape.extent, x.shape.extent)
                ops[start : index + 1] = [*rewritten, replace(op, x=x, window=window)]
                break
            if not (isinstance(op, Drop) or (isinstance(op, Activate) and not op.norm)):
                break
            rewritten.append(replace(op, x=x, y=(x := replace(x))))
    return ops


def share_buffers(
    plan: Plan, ops: list[Op], make: Callable[[Tensor, bool], Buffer]
) -> tuple[dict[Tensor, Buffer], dict[Tensor, Buffer]]:
    """Buffers for the tensors and for their gradients, from `make(tensor, is_gradient)`.

    Ops that change nothing share a buffer, and a tensor that no parameter affects has no gradient.
    """
    network = plan.network
    values, learned = {network.input: make(network.input, False)}, set[Tensor]()
    for op in ops:
        outputs = [op.y, op.other] if isinstance(op, Fork) else [op.y]
        passes_on = isinstance(op, Fork) or (isinstance(op, Drop) and not plan.training)
        values |= dict.fromkeys(outputs, values[op.x] if passes_on else make(op.y, False))
        learns = isinstance(op, Convolve) or (isinstance(op, Activate) and op.norm is not None)
        if learns or op.x in learned or (isinstance(op, Add) and op.other in learned):
            learned.update(outputs)
    if not plan.training:
        return values, {}
    gradients = {network.output: make(network.output, True)}
    for op in reversed(ops):
        for tensor in learned.intersection([op.x, op.other] if isinstance(op, Add) else [op.x]):
            gradients[tensor] = gradients[op.y] if isinstance(op, Add) else make(tensor, True)
    return values, gradients
