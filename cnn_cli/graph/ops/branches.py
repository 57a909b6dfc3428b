"""Ops that join branches."""

from collections.abc import Sequence
from dataclasses import replace

from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.ops.base import Array, Backward, Context, Op
from cnn_cli.graph.tensors import Shape, Tensor


class Add(Op):
    kind, layer_name, onnx_type = "add", "res", "Add"
    input_count, passes_gradient = 2, True

    def output(self, *inputs: Tensor) -> Tensor:
        body, skip = inputs
        if body.shape != skip.shape:
            raise CnnError(
                f"its layers give {format_shape(body.dimensions)}, which cannot be added to "
                f"{format_shape(skip.dimensions)}",
                "Keep the size with pad=same, or match it with skip=[conv(...)].",
            )
        return _joined(inputs, body.shape)

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        return arrays[0] + arrays[1], lambda dy: [dy, dy]


def _joined(inputs: Sequence[Tensor], shape: Shape) -> Tensor:
    """Like the first input, but with the largest receptive field of any."""
    height, width = (max(tensor.field[axis] for tensor in inputs) for axis in (0, 1))
    return replace(inputs[0], shape=shape, field=(height, width))
