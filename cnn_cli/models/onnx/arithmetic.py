"""Nodes that work number by number: sums, products and activations."""

import math
import re
from typing import Any

import numpy as np

from cnn_cli.geometry import format_shape
from cnn_cli.graph.ops import Op, normalization
from cnn_cli.graph.ops.activations import (
    Gelu,
    HardSigmoid,
    HardSwish,
    LeakyRelu,
    Relu,
    Relu6,
    Sigmoid,
    Silu,
)
from cnn_cli.graph.ops.branches import Add, Multiply
from cnn_cli.models.onnx.attention import with_positions
from cnn_cli.models.onnx.file import OnnxNode, UnsupportedError
from cnn_cli.models.onnx.layer_norms import combine, is_statistic
from cnn_cli.models.onnx.layouts import Value, aligned, first_input
from cnn_cli.models.onnx.steps import Scale, Step, follow, layer, shortest

_WIDEST_CLIP = 100
"""Other bounds become a scaled relu6, which loses digits in proportion to them."""


def binary(node: OnnxNode) -> Value:
    node.take("broadcast")
    node.require("axis", -1)
    shape = np.broadcast_shapes(*(it.shape for it in node.inputs))
    a, b = operands = [_with_rank(it, len(shape)) for it in node.inputs]
    # Our ops take the larger operand first.
    values = sorted((it for it in operands if isinstance(it, Value)), key=_size, reverse=True)
    x, array = values[0], next((it for it in operands if isinstance(it, np.ndarray)), None)
    is_norm = any(is_statistic(it.step) for it in values)
    if array is None:
        steps = aligned(values, axis := x.channel_axis)
        x = x.over(steps[0], axis)
        if not is_norm:
            return x.over(_joined(node, *steps), axis)
        ordered: list[Any] = steps if values[0] is a else steps[::-1]
        return x.over(combine(node, node.kind, ordered, shape[axis]), axis)
    node.file.spend(array.size)
    varying = [axis for axis, side in enumerate(array.shape) if side > 1]
    axis = varying[0] if varying else x.channel_axis
    are_tokens = len(shape) == 3 and x.channel_axis != 1
    if x.shape == shape and array.min() == array.max():
        array = array.ravel()[:1]
    elif node.kind == "Add" and x.shape == shape and 1 in varying and are_tokens:
        return with_positions(x, array)
    if array.size > 1 or x.shape != shape:
        if len(varying) > 1 or not (is_norm or (x.shape == shape and axis == x.channel_axis)):
            sizes = format_shape(node.inputs[x is a].shape)
            raise UnsupportedError(f"supported only with one value a channel, not {sizes}")
        x = x.along(axis)
    numbers = array.ravel().astype(np.float64)
    if is_norm:
        ordered = [x.along(axis).step, numbers][:: 1 if isinstance(a, Value) else -1]
        return x.over(combine(node, node.kind, ordered, shape[axis]), axis)
    return _with_constant(x, numbers, is_first=isinstance(b, np.ndarray))


def _size(x: Value) -> int:
    return math.prod(x.shape)


def _with_rank(operand: Any, rank: int) -> Any:
    shape = (1,) * (rank - len(operand.shape)) + operand.shape
    if shape == operand.shape:
        return operand
    return operand.reshaped(shape) if isinstance(operand, Value) else operand.reshape(shape)


def _with_constant(x: Value, numbers: np.ndarray, is_first: bool) -> Value:
    match x.node.kind:
        case "Mul" if re.fullmatch(r"scale\d+", x.node.name):
            # In our own exports this is a layer, and stays one.
            gain = np.broadcast_to(numbers, x.step.size.channels)
            return x.then(normalization.Scale(), gain)
        case "Mul":
            return scaled(x, numbers, 0)
        case "Add":
            return scaled(x, 1, numbers)
        case "Sub":
            return scaled(x, 1, -numbers) if is_first else scaled(x, -1, numbers)
        case "Div" if is_first:
            return scaled(x, 1 / numbers, 0)
        case "Div":
            raise UnsupportedError("dividing by a computed value is not supported")
    raise UnsupportedError("supported only as part of a layer norm")


def scaled(x: Value, gain: Any, offset: Any) -> Value:
    x.node.file.spend(channels := x.step.size.channels)
    return x.then(Scale(*(np.full(channels, it, np.float64) for it in (gain, offset))))


def _joined(node: OnnxNode, a: Step, b: Step) -> Step:
    if node.kind not in ("Add", "Mul"):
        raise UnsupportedError("not supported on two computed values")
    if node.kind == "Mul" and (gated := _gated(node, a, b) or _gated(node, b, a)):
        return gated
    return layer(node, [a, b], Add() if node.kind == "Add" else Multiply())


def _gated(node: OnnxNode, value: Step, gate: Step) -> Step | None:
    """SiLU, GELU or hard swish as x times a curve of x, with any constant factor on either."""
    *_, (curve, outer) = gate.scalings()
    function: Op
    if curve.action == "Erf" and (abs(outer.gain) == abs(outer.offset)).all():
        # Erf is odd, so 1 - erf(-z) will do for 1 + erf(z).
        slope = np.sign(outer.gain * outer.offset) * math.sqrt(0.5)
        function, shift, factor = Gelu(), 0, 2 * outer.offset
    elif isinstance(curve.action, Op) and curve.action in _GATES and not outer.offset.any():
        function, shift, height = _GATES[curve.action]
        slope, factor = 1, height * outer.gain
    else:
        return None
    multiples = {x: scale.gain for x, scale in value.scalings() if not scale.offset.any()}
    for x, inner in curve.inputs[0].scalings():
        fits = np.allclose(inner.gain, slope, 1e-5, 0) and (inner.offset == shift).all()
        if x in multiples and fits:
            gain = np.float32(factor * multiples[x])
            return scaled(Value.of(node, follow(node, x, function)), gain, 0).step
    return None


_GATES: dict[Op, tuple[Op, int, int]] = {
    Sigmoid(): (Silu(), 0, 1),
    HardSigmoid(): (HardSwish(), 0, 1),
    Relu6(): (HardSwish(), 3, 6),
}
"""For each curve: x * curve(x + shift) is the function times a height."""


def unary(node: OnnxNode) -> Value:
    """Neg, and the functions that are known only on the way to a layer norm."""
    x = first_input(node)
    if node.kind == "Neg" and not is_statistic(x.step):
        return scaled(x, -1, 0)
    x = x.along(axis := x.channel_axis)
    return x.over(combine(node, node.kind, [x.step], x.shape[axis]), axis)


def activation(node: OnnxNode) -> Value:
    x = first_input(node)
    match node.kind:
        case "Erf":
            return x.then("Erf")
        case "Erfc":
            # ONNX has no such node, but Keras writes one.
            return scaled(x.then("Erf"), -1, 1)
        case "LeakyRelu":
            return x.then(LeakyRelu(shortest(node.take("alpha", 0.01))))
        case "HardSigmoid":
            alpha, beta = node.take("alpha", 0.2), node.take("beta", 0.5)
            if np.float32(alpha) != np.float32(1 / 6) or beta != 0.5:
                x = scaled(x, 6 * alpha, 6 * beta - 3)
            return x.then(HardSigmoid())
    node.require("approximate", "none")
    node.require("alpha", 1.0)
    return x.then(Silu() if node.kind == "Swish" else Gelu())


def clip(node: OnnxNode) -> Value:
    x = first_input(node)
    low, high = (
        float(np.ravel(node.constant(index, node.take(name, default)))[0])
        for index, name, default in ((1, "min", -math.inf), (2, "max", math.inf))
    )
    if low == 0 and high == 6:
        return x.then(Relu6())
    if low == 0 and high >= np.finfo(np.float32).max:
        return x.then(Relu())
    if not -_WIDEST_CLIP <= low < high <= _WIDEST_CLIP:
        raise UnsupportedError(f"clipping from {low:g} to {high:g} is not supported")
    unit = (high - low) / 6
    return scaled(scaled(x, 1 / unit, -low / unit).then(Relu6()), unit, low)
