"""Ops that join branches."""

from collections.abc import Sequence
from dataclasses import replace
from itertools import accumulate, pairwise
from typing import Any, ClassVar

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.base import Array, Backward, Context, Op
from cnn_cli.graph.tensors import Shape, Tensor


class Add(Op):
    kind, layer_name, onnx_type = "add", "res", "Add"
    input_count, passes_gradient = 2, True

    def output(self, *inputs: Tensor) -> Tensor:
        body, skip = inputs
        if body.shape != skip.shape:
            raise CnnError(
                f"its layers give {body}, which cannot be added to {skip}",
                "Keep the size with pad=same, or match it with skip=[conv(...)].",
            )
        return _joined(inputs, body.shape)

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        return arrays[0] + arrays[1], lambda dy: [dy, dy]


class Multiply(Op):
    """The second input is as large as the first, or has one value for each of its channels."""

    kind, layer_name, onnx_type, input_count = "multiply", "gate", "Mul", 2

    def output(self, *inputs: Tensor) -> Tensor:
        x, gate = inputs
        if gate.shape not in (x.shape, (1, 1, x.shape.channels)):
            raise CnnError(
                f"its layers give {gate}, which cannot multiply {x}",
                f"End them with {x.shape.channels} channels, at the same size or at 1x1.",
            )
        return _joined(inputs, x.shape)

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, gate = arrays

        def backward(dy: Array) -> list[Array]:
            each = dy * x
            return [dy * gate, each if gate.shape == x.shape else each.sum((1, 2), keepdims=True)]

        return x * gate, backward


class Concat(Op):
    """The inputs' channels, side by side."""

    kind, onnx_type, input_count = "concat", "Concat", None
    onnx_attributes: ClassVar[dict[str, Any]] = {"axis": 1}

    def output(self, *inputs: Tensor) -> Tensor:
        first = inputs[0]
        if other := next((it for it in inputs if it.shape.extent != first.shape.extent), None):
            raise CnnError(
                f"its branches give {first} and {other}, which differ in height or width",
                "Keep the size with pad=same, or give every branch the same stride.",
            )
        return _joined(
            inputs, first.shape._replace(channels=sum(it.shape.channels for it in inputs))
        )

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        edges = list(accumulate((x.shape[3] for x in arrays), initial=0))
        y = context.xp.concatenate(arrays, axis=3)
        return y, lambda dy: [dy[..., start:stop] for start, stop in pairwise(edges)]


def _joined(inputs: Sequence[Tensor], shape: Shape) -> Tensor:
    """Like the first input, but with the largest receptive field of any."""
    height, width = (max(tensor.field[axis] for tensor in inputs) for axis in (0, 1))
    jump = inputs[0].jump if all(any(tensor.jump) for tensor in inputs) else (0, 0)
    return replace(inputs[0], shape=shape, field=(height, width), jump=jump)
