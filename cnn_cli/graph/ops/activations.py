"""Functions that are applied to each value alone."""

import math
from collections.abc import Callable
from dataclasses import dataclass
from typing import Any, ClassVar

from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op

DENSITY_AT_ZERO = 1 / math.sqrt(2 * math.pi)

Curve = tuple[Array, Callable[[], Array]]
"""A function's values, and a function that gives its slopes there."""


class Activation(Op):
    monotonic: ClassVar[bool] = True
    """It never decreases, so a max pool gives the same result before it as after it."""

    def curve(self, xp: Any, x: Array) -> Curve:
        raise NotImplementedError(f"{self} has no reference")

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        y, slope = self.curve(context.xp, *arrays)
        return y, lambda dy: [dy * slope()]


class Relu(Activation):
    kind, onnx_type = "relu", "Relu"

    def curve(self, xp: Any, x: Array) -> Curve:
        return xp.maximum(x, 0), lambda: x > 0


class Gelu(Activation):
    kind, monotonic = "gelu", False

    def curve(self, xp: Any, x: Array) -> Curve:
        bell = xp.exp(-0.5 * x * x)
        tail = normal_tail(xp.abs(x), bell)
        below = xp.where(x > 0, 1 - tail, tail)
        return x * below, lambda: below + x * bell * DENSITY_AT_ZERO

    def to_onnx(self, writer: OnnxWriter) -> str:
        # Gelu is a node only from opset 20. Runtimes recognise this form of it.
        scaled = writer.node("Div", x := writer.input(), math.sqrt(2), part="scaled")
        gate = writer.node("Add", writer.node("Erf", scaled, part="erf"), 1.0, part="gate")
        return writer.node("Mul", writer.node("Mul", x, gate, part="doubled"), 0.5)


class Silu(Activation):
    kind, monotonic = "silu", False

    def curve(self, xp: Any, x: Array) -> Curve:
        gate, _ = Sigmoid().curve(xp, x)
        return x * gate, lambda: gate * (1 + x * (1 - gate))

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Mul", x := writer.input(), writer.node("Sigmoid", x, part="gate"))


class Sigmoid(Activation):
    kind, onnx_type = "sigmoid", "Sigmoid"

    def curve(self, xp: Any, x: Array) -> Curve:
        y = 0.5 + 0.5 * xp.tanh(0.5 * x)
        return y, lambda: y * (1 - y)


class Tanh(Activation):
    kind, onnx_type = "tanh", "Tanh"

    def curve(self, xp: Any, x: Array) -> Curve:
        y = xp.tanh(x)
        return y, lambda: 1 - y * y


class Relu6(Activation):
    kind = "relu6"

    def curve(self, xp: Any, x: Array) -> Curve:
        return xp.clip(x, 0, 6), lambda: (x > 0) & (x < 6)

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Clip", writer.input(), 0.0, 6.0)


@dataclass(frozen=True)
class LeakyRelu(Activation):
    slope: float = 0.01

    kind = "leakyrelu"

    def curve(self, xp: Any, x: Array) -> Curve:
        slope = xp.where(x > 0, 1, self.slope).astype(x.dtype)
        return x * slope, lambda: slope

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("LeakyRelu", writer.input(), alpha=float(self.slope))


class HardSigmoid(Activation):
    kind = "hardsigmoid"

    def curve(self, xp: Any, x: Array) -> Curve:
        return xp.clip(x / 6 + 0.5, 0, 1), lambda: (xp.abs(x) < 3).astype(x.dtype) / 6

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("HardSigmoid", writer.input(), alpha=1 / 6, beta=0.5)


class HardSwish(Activation):
    kind, onnx_type, monotonic = "hardswish", "HardSwish", False

    def curve(self, xp: Any, x: Array) -> Curve:
        gate, slope = HardSigmoid().curve(xp, x)
        return x * gate, lambda: gate + x * slope()


ACTIVATIONS = tuple(activation.kind for activation in Activation.__subclasses__())


def normal_tail(distance: Any, bell: Any) -> Any:
    """The normal distribution's mass beyond `distance`, given `bell` = exp(-distance^2 / 2).

    NumPy has no erf. This is Abramowitz and Stegun's 26.2.17, good to 7.5e-8.
    """
    t = 1 / (1 + 0.2316419 * distance)
    series = 0.319381530 + t * (
        -0.356563782 + t * (1.781477937 + t * (-1.821255978 + t * 1.330274429))
    )
    return DENSITY_AT_ZERO * bell * t * series
