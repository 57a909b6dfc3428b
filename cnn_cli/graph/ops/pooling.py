"""Max and average pooling."""

import math
from dataclasses import dataclass
from typing import Any

from cnn_cli.geometry import Padding, Pair, Window
from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op
from cnn_cli.graph.ops.windows import Padded, onnx_window, slid
from cnn_cli.graph.tensors import Shape, Tensor


@dataclass(frozen=True)
class Pool(Op):
    size: int | Pair
    stride: int | Pair | None = None
    pad: Padding = 0
    ceil: bool = False

    def window(self, extent: Pair) -> Window:
        return Window.over(extent, self.size, self.stride or self.size, self.pad, ceil=self.ceil)

    def output(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        window = self.window(x.shape.extent)
        window.check_poolable()
        return slid(x, window, x.shape.channels)

    def onnx_settings(self, extent: Pair) -> tuple[dict[str, Any], list[int]]:
        """Runtimes disagree on `ceil_mode`, so the rows and columns that it adds become padding."""
        window = self.window(extent)
        top, bottom, left, right = window.padding
        below, beside = overhang = [
            max(axis.reach(axis.outputs(length)) - axis.before - length - axis.after, 0)
            for axis, length in zip(window, extent, strict=True)
        ]
        return onnx_window(window) | {"pads": (top, left, bottom + below, right + beside)}, overhang


class MaxPool(Pool):
    kind = "maxpool"

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        (x,) = arrays
        padded = Padded(context.xp, x, self.window(x.shape[1:3]), -math.inf)
        taps = context.xp.stack([padded.values[tap] for tap in padded.taps()])

        def backward(dy: Array) -> list[Array]:
            winner = taps.argmax(axis=0)
            return [padded.gradient(lambda tap: dy * (winner == tap))]

        return taps.max(axis=0), backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        settings, _ = self.onnx_settings(writer.inputs[0].shape.extent)
        return writer.node("MaxPool", writer.input(), **settings)


@dataclass(frozen=True)
class AvgPool(Pool):
    count_pad: bool = False

    kind = "avgpool"

    def shares(self, extent: Pair) -> list[list[float]]:
        """For each output pixel, 1 / how many values it averages."""
        counts = []
        for axis, length in zip(self.window(extent), extent, strict=True):
            low, high = (-axis.before, length + axis.after) if self.count_pad else (0, length)
            starts = (index * axis.stride - axis.before for index in range(axis.outputs(length)))
            counts.append([min(start + axis.size, high) - max(start, low) for start in starts])
        rows = {tall: [1 / (tall * wide) for wide in counts[1]] for tall in set(counts[0])}
        return [rows[tall] for tall in counts[0]]

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        (x,) = arrays
        padded = Padded(context.xp, x, self.window(x.shape[1:3]))
        shares = context.xp.asarray(self.shares(x.shape[1:3]), dtype=x.dtype)[..., None]
        y = sum(padded.values[tap] for tap in padded.taps()) * shares
        return y, lambda dy: [padded.gradient(lambda _: dy * shares)]

    def to_onnx(self, writer: OnnxWriter) -> str:
        x, extent = writer.input(), writer.inputs[0].shape.extent
        settings, overhang = self.onnx_settings(extent)
        top, bottom, left, right = padding = self.window(extent).padding
        counted = self.count_pad and any(padding)
        if counted and any(overhang):
            # The padding counts in the average, and the overhang beyond it does not.
            x = writer.node("Pad", x, [0, 0, top, left, 0, 0, bottom, right], part="padded")
            settings["pads"], counted = (0, 0, *overhang), False
        return writer.node("AveragePool", x, count_include_pad=int(counted), **settings)


class GlobalAverage(Op):
    kind, onnx_type = "gap", "GlobalAveragePool"

    def parts(self, x: Shape) -> dict[str, Op]:
        return {"": AvgPool(x.extent)}


class GlobalMax(Op):
    kind, onnx_type = "gmp", "GlobalMaxPool"

    def parts(self, x: Shape) -> dict[str, Op]:
        return {"": MaxPool(x.extent)}
