"""Convolution, its transpose and dense layers, and the flattening between them."""

from dataclasses import dataclass
from typing import ClassVar

from cnn_cli.geometry import Padding, Pair, Window, check_groups
from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op
from cnn_cli.graph.ops.windows import Padded, check_is_map, onnx_window, slid
from cnn_cli.graph.tensors import Parameter, Shape, Tensor


@dataclass(frozen=True)
class Conv(Op):
    """Cross-correlation. Weights are [filters, channels / groups, height, width]."""

    filters: int
    size: int | Pair
    stride: int | Pair = 1
    pad: Padding = 0
    dilation: int | Pair = 1
    groups: int = 1
    bias: bool = True

    kind = "conv"

    def window(self, extent: Pair) -> Window:
        return Window.over(extent, self.size, self.stride, self.pad, self.dilation)

    def output(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        check_groups(self.groups, x.shape.channels, self.filters)
        return slid(x, self.window(x.shape.extent), self.filters)

    def parameters(self, x: Tensor) -> list[Parameter]:
        size = self.window(x.shape.extent).size
        weight = Parameter(
            "weight", (self.filters, x.shape.channels // self.groups, *size), "weight"
        )
        return [weight] + [Parameter("bias", (self.filters,), "bias")] * self.bias

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, weight, *bias = arrays
        window, groups = self.window(x.shape[1:3]), self.groups
        padded = Padded(context.xp, x, window)
        (down, across), (gap_down, gap_across) = window.stride, window.dilation
        image, row, column, channel = padded.values.strides
        # im2col: a row for each output pixel, in the weights' order of channel, row, column.
        shape = (len(x), *padded.outputs, x.shape[3], *window.size)
        strides = (image, row * down, column * across, channel, row * gap_down, column * gap_across)
        windows = context.xp.lib.stride_tricks.as_strided(padded.values, shape, strides)
        filters = weight.reshape(groups, self.filters // groups, -1)
        patches = windows.reshape(-1, groups, filters.shape[2]).transpose(1, 0, 2)
        y = (patches @ filters.transpose(0, 2, 1)).transpose(1, 0, 2).reshape(*shape[:3], -1)
        if bias:
            y += bias[0]

        def backward(dy: Array) -> list[Array]:
            grouped = dy.reshape(patches.shape[1], groups, -1).transpose(1, 0, 2)
            spread = (grouped @ filters).transpose(1, 0, 2).reshape(*shape[:4], -1)
            d_weight = (grouped.transpose(0, 2, 1) @ patches).reshape(weight.shape)
            d_bias = [dy.sum(axis=(0, 1, 2)) for _ in bias]
            return [padded.gradient(lambda tap: spread[..., tap]), d_weight, *d_bias]

        return y, backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        window = self.window(writer.inputs[0].shape.extent)
        settings = onnx_window(window)
        settings.update(dilations=window.dilation, group=self.groups)
        return writer.node("Conv", writer.input(), *writer.parameters(), **settings)


@dataclass(frozen=True)
class ConvTranspose(Op):
    """The input gradient of the convolution that goes from its output back to its input.

    Weights are that convolution's: [channels, filters, height, width].
    """

    filters: int
    size: int | Pair
    stride: int | Pair = 1
    pad: Padding = 0
    output_pad: int = 0

    kind = "convt"

    def window(self, extent: Pair) -> Window:
        """That convolution's. Padding after the output is negative if `output_pad` exceeds it."""
        return Window.transposed(extent, self.size, self.stride, self.pad, 1, self.output_pad)

    def output(self, *inputs: Tensor) -> Tensor:
        check_is_map(x := inputs[0])
        window = self.window(x.shape.extent)
        height, width = window.transposed_output(x.shape.extent, self.output_pad)
        tall, wide = (-(-axis.size // axis.stride) for axis in window)
        down, across = (
            jump and max(jump // axis.stride, 1) for jump, axis in zip(x.jump, window, strict=True)
        )
        shape = Shape(height, width, self.filters)
        return Tensor(shape, False, x.field_under((tall, wide)), (down, across))

    def parameters(self, x: Tensor) -> list[Parameter]:
        shape = x.shape.channels, self.filters, *self.window(x.shape.extent).size
        return [Parameter("weight", shape, "weight"), Parameter("bias", (self.filters,), "bias")]

    def macs(self, x: Tensor, y: Tensor) -> int:
        return self.parameters(x)[0].size * x.shape.pixels

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, weight, bias = arrays
        window = self.window(x.shape[1:3])
        extent = window.transposed_output(x.shape[1:3], self.output_pad)
        padding = tuple(max(side, 0) for side in window.padding)
        conv = Conv(len(weight), window.size, window.stride, padding, bias=False)
        blank = context.xp.zeros((len(x), *extent, self.filters), x.dtype)

        def backward(dy: Array) -> list[Array]:
            dx, conv_backward = conv.reference(context, dy, weight)
            return [dx, conv_backward(x)[1], dy.sum(axis=(0, 1, 2))]

        return conv.reference(context, blank, weight)[1](x)[0] + bias, backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        window = self.window(writer.inputs[0].shape.extent)
        settings = onnx_window(window)
        settings["output_padding"] = [max(-axis.after, 0) for axis in window]
        settings["pads"] = [max(side, 0) for side in settings["pads"]]
        return writer.node("ConvTranspose", writer.input(), *writer.parameters(), **settings)


@dataclass(frozen=True)
class Dense(Op):
    """Weights are [units, inputs].

    A map is flattened channel first, so these are the weights of a convolution as large as the map.
    """

    units: int | None = None
    """None only in --arch, where it means one for each of the task's outputs."""

    kind = "dense"
    groups: ClassVar[int] = 1

    def window(self, extent: Pair) -> Window:
        return Window.over(extent, extent)

    def output(self, *inputs: Tensor) -> Tensor:
        if not self.units:
            raise ValueError("a dense layer has no units")
        return inputs[0].vector(self.units)

    def parameters(self, x: Tensor) -> list[Parameter]:
        assert self.units
        weight = Parameter("weight", (self.units, x.shape.size), "weight")
        return [weight, Parameter("bias", (self.units,), "bias")]

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, weight, _ = arrays
        return Conv(len(weight), x.shape[1:3]).reference(context, *arrays)

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Gemm", writer.input(flat=True), *writer.parameters(), transB=1)


class Flatten(Op):
    """A map as a vector, channel first."""

    kind, onnx_type = "flatten", "Flatten"

    def output(self, *inputs: Tensor) -> Tensor:
        return inputs[0].vector(inputs[0].shape.size)

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        first = arrays[0].transpose(0, 3, 1, 2)
        flat = first.reshape(len(first), 1, 1, -1)
        return flat, lambda dy: [dy.reshape(first.shape).transpose(0, 2, 3, 1)]
