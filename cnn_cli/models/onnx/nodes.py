"""What each node does to the picture, in our own ops."""

import math
from collections.abc import Callable, Sequence
from dataclasses import replace
from typing import Any

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.geometry import MAX_SIZE, Pair, Window, format_shape
from cnn_cli.graph.ops import OPS, Op
from cnn_cli.graph.ops.activations import Gelu, Sigmoid, Silu
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Conv, Dense, Flatten
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.ops.pooling import AvgPool, GlobalAverage, MaxPool
from cnn_cli.graph.ops.settings import check_settings
from cnn_cli.models.onnx.constants import RESHAPES, reshaped
from cnn_cli.models.onnx.file import REAL_TYPES, OnnxNode, UnsupportedError
from cnn_cli.models.onnx.metadata import IMPLIED
from cnn_cli.models.onnx.steps import Margin, Scale, Step, output_of

MAX_VALUES = 100_000_000
"""In one map of one picture, with its padding."""


def check_size(sizes: tuple[int, ...]) -> None:
    if min(sizes) < 1:
        raise ValueError(f"a size of {format_shape(sizes)} is impossible")
    if max(sizes) > MAX_SIZE or math.prod(sizes) > MAX_VALUES:
        raise CnnError(
            f"{format_shape(sizes)} is past the limit of {MAX_SIZE:,} a side and {MAX_VALUES:,} "
            "values"
        )


def follow(node: OnnxNode, x: Step, action: Any, shape: Any = None) -> Step:
    """The step after `x`. Its shape is the same unless given."""
    if shape and math.prod(shape) != math.prod(x.shape):
        check_size(shape[1:])
    return Step((x,), shape or x.shape, action, place=node.place, name=node.name)


def _place(node: OnnxNode, inputs: Sequence[Step], op: Op, *arrays: np.ndarray) -> Step:
    """The step of an op, whose settings must be ones that --arch could give."""
    check_settings(op)
    node.file.spend(sum(array.size for array in arrays))
    (height, width, channels), first = output_of(op, inputs), inputs[0]
    shape = (first.shape[0], channels, height, width)[: len(first.shape)]
    return replace(follow(node, first, op, shape), inputs=tuple(inputs), arrays=arrays)


def _declared(node: OnnxNode) -> Step:
    """A node that some op names as its whole ONNX form."""
    op, rank = _DECLARED[node.kind](), len(_first(node).shape)
    if not all(isinstance(x, Step) and len(x.shape) == rank for x in node.inputs):
        raise UnsupportedError("supported only on computed values with the same number of axes")
    if "axis" in node.untaken:
        node.untaken["axis"] += rank * (node.untaken["axis"] < 0)
    for name, value in op.onnx_attributes.items():
        node.require(name, value)
    try:
        output_of(op, node.inputs)
    except CnnError as error:
        shapes = " and ".join(format_shape(x.shape) for x in node.inputs[:4])
        raise UnsupportedError(f"not supported on {shapes}") from error
    return _place(node, node.inputs, op)


def _first(node: OnnxNode, rank: int = 0) -> Step:
    x = node.inputs[0]
    if not isinstance(x, Step):
        raise UnsupportedError("supported only with the picture's values as its first input")
    if rank and len(x.shape) != rank:
        wanted = "NxCxHxW" if rank == 4 else "NxC"
        raise UnsupportedError(f"supported only on {wanted}, not on {format_shape(x.shape)}")
    return x


def _sliding(node: OnnxNode, x: Step, size: Pair, dilation: Pair) -> tuple[Pair, tuple[int, ...]]:
    """The stride, and the padding in our order."""
    down, across = node.take("strides", [1, 1])
    top, left, bottom, right = node.take("pads", [0] * 4)
    named = node.take("auto_pad", "NOTSET")
    if named in ("SAME_UPPER", "SAME_LOWER"):
        window = Window.over(x.size.extent, size, (down, across), "same", dilation)
        top, bottom, left, right = window.padding
        if named == "SAME_LOWER":
            top, bottom, left, right = bottom, top, right, left
    elif named != "NOTSET" and (named != "VALID" or top or bottom or left or right):
        raise ValueError("its auto_pad is unknown, or disagrees with its pads")
    if named != "NOTSET":
        node.require("ceil_mode", 0)
    height, width, channels = x.size
    check_size((height + top + bottom, width + left + right, channels))
    return (down, across), (top, bottom, left, right)


def _conv(node: OnnxNode) -> Step:
    x, weight, bias = _first(node, 4), node.constant(1), node.constant(2)
    filters, channels, height, width = weight.shape
    groups, dilation = node.take("group", 1), tuple(node.take("dilations", [1, 1]))
    node.require("kernel_shape", [height, width])
    if channels * groups != x.size.channels:
        raise CnnError(f"its weights take {channels * groups} channels, not {x.size.channels}")
    stride, pad = _sliding(node, x, (height, width), dilation)
    op = Conv(filters, (height, width), stride, pad, dilation, groups, bias is not None)
    return _place(node, [x], op, *([weight] if bias is None else [weight, bias]))


def _pool(node: OnnxNode) -> Step:
    x, (height, width) = _first(node, 4), node.take("kernel_shape", [])
    node.require("dilations", [1, 1])
    stride, pad = _sliding(node, x, (height, width), (1, 1))
    settings = (height, width), stride, pad, node.switch("ceil_mode")
    if node.kind == "MaxPool":
        node.take("storage_order")
        return _place(node, [x], MaxPool(*settings))
    return _place(node, [x], AvgPool(*settings, node.switch("count_include_pad")))


def _global_pool(node: OnnxNode) -> Step:
    x = _first(node, 4)
    whole = MaxPool(x.size.extent, pad=(0,) * 4)
    return _place(node, [x], whole if "Max" in node.kind else GlobalAverage())


def _reduce(node: OnnxNode) -> Step:
    node.take("noop_with_empty_axes")
    axes = node.integers("axes", 1, [])
    if sorted(axis + 4 * (axis < 0) for axis in axes) != [2, 3]:
        raise UnsupportedError(f"supported only over height and width, not over axes {axes}")
    y = _global_pool(node)
    return y if node.switch("keepdims", True) else follow(node, y, Flatten(), shape=y.shape[:2])


def _norm(node: OnnxNode) -> Step:
    node.take("momentum")
    node.require("spatial", 1)
    node.require("training_mode", 0)
    if node.outputs > 1 or not node.switch("is_test", node.file.opset > 6):
        raise UnsupportedError("training mode is not supported")
    op = BatchNorm(shortest(node.take("epsilon", 1e-5)))
    return _place(node, [_first(node)], op, *map(node.constant, range(1, 5)))


def _dense(node: OnnxNode) -> Step:
    x, weight = _first(node, 2), node.constant(1)
    if weight.ndim != 2:
        raise UnsupportedError(
            f"supported only with a matrix of weights, not {format_shape(weight.shape)}"
        )
    node.require("transA", 0)
    node.take("broadcast")
    weight = weight if node.switch("transB") else weight.T
    units, inputs = weight.shape
    if inputs != x.shape[1]:
        raise CnnError(f"its weights take {inputs:,} values, not {x.shape[1]:,}")
    bias = _by_channel(node, node.constant(2, np.zeros(1)), (1, units)) * node.take("beta", 1.0)
    alpha = node.take("alpha", 1.0)
    return _place(node, [x], Dense(units), weight if alpha == 1 else weight * alpha, bias)


def _by_channel(node: OnnxNode, array: np.ndarray, shape: tuple[int, ...]) -> np.ndarray:
    """`array`, which is broadcast against `shape`, as a value for each channel."""
    node.file.spend(shape[1])
    sizes = (1,) * (len(shape) - array.ndim) + array.shape
    if len(sizes) > len(shape) or array.size != sizes[1] or sizes[1] not in (1, shape[1]):
        raise UnsupportedError(
            f"supported only with one value a channel, not {format_shape(array.shape)}"
        )
    return np.broadcast_to(array.ravel(), shape[1]).astype(np.float64)


def _arithmetic(node: OnnxNode) -> Step:
    node.take("broadcast")
    a, b = node.inputs
    if isinstance(a, Step) and isinstance(b, Step):
        if node.kind == "Mul" and (gated := _gated(node, a, b) or _gated(node, b, a)):
            return gated
        if node.kind not in _DECLARED:
            raise UnsupportedError("not supported on two computed values")
        # Our ops take the larger operand first.
        node.inputs.sort(key=lambda x: -math.prod(x.shape))
        return _declared(node)
    x, array = (a, b) if isinstance(a, Step) else (b, a)
    values = _by_channel(node, array, x.shape)
    one, zero = np.ones_like(values), np.zeros_like(values)
    if node.kind == "Div" and x is b:
        raise UnsupportedError("dividing by a computed value is not supported")
    scales = {
        "Add": Scale(one, values),
        "Sub": Scale(one, -values) if x is a else Scale(-one, values),
        "Mul": Scale(values, zero),
        "Div": Scale(1 / values, zero),
    }
    return follow(node, x, scales[node.kind])


def _gated(node: OnnxNode, value: Step, gate: Step) -> Step | None:
    """x * sigmoid(x) or x * (1 + erf(x / sqrt 2)), with any constant factor on either side."""
    *_, (curve, outer) = gate.scalings()
    function: Op
    if curve.action == Sigmoid() and not outer.offset.any():
        function, slope, factor = Silu(), 1.0, outer.gain
    elif curve.action == "Erf" and (outer.gain == outer.offset).all():
        function, slope, factor = Gelu(), math.sqrt(0.5), 2 * outer.gain
    else:
        return None
    multiples = {x: scale.gain for x, scale in value.scalings() if not scale.offset.any()}
    for x, inner in curve.inputs[0].scalings():
        if x in multiples and np.allclose(inner.gain, slope, 1e-5, 0) and not inner.offset.any():
            gain = _by_channel(node, np.ones(1), x.shape) * factor * multiples[x]
            return follow(node, follow(node, x, function), Scale(gain, gain * 0))
    return None


def _activation(node: OnnxNode) -> Step:
    node.require("approximate", "none")
    node.require("alpha", 1.0)
    return follow(node, _first(node), Silu() if node.kind == "Swish" else Gelu())


def _dropout(node: OnnxNode) -> Step:
    node.take("seed")
    if node.constant(2, False) or not node.switch("is_test", node.file.opset > 6):
        raise UnsupportedError("training mode is not supported")
    rate = np.ravel(node.constant(1, node.take("ratio", 0.5)))[0]
    return _place(node, [_first(node)], Dropout(shortest(rate)))


def _pad(node: OnnxNode) -> Step:
    x, pads = _first(node, 4), node.integers("pads", 1)
    node.require("mode", "constant")
    value = float(np.ravel(node.constant(2, node.take("value", 0.0)))[0])
    axes, ends = node.integers("axes", 3, [0, 1, 2, 3]), np.zeros((4, 2), np.int64)
    ends[axes] = np.reshape(pads, (2, len(axes))).T
    if ends[:2].any() or ends.min() < 0:
        raise UnsupportedError("supported only for adding rows and columns")
    # It may become a convolution with a weight for each channel.
    node.file.spend(x.shape[1])
    top, bottom, left, right = sides = tuple(ends[2:].ravel().tolist())
    shape = (*x.shape[:2], x.shape[2] + top + bottom, x.shape[3] + left + right)
    return follow(node, x, Margin(sides, value), shape=shape) if any(sides) else x


def _reshape(node: OnnxNode) -> Step:
    x = _first(node)
    shape, vector = reshaped(node, x.shape), (x.shape[0], x.size.size)
    implied = node.name.endswith(IMPLIED)
    if shape == vector and (shape != x.shape or node.kind == "Flatten"):
        return follow(node, x, None if implied else Flatten(), shape=shape)
    if shape == x.shape:
        return x
    if x.shape == vector and shape == (*vector, 1, 1) and implied:
        return follow(node, x, None, shape=shape)
    raise UnsupportedError(
        f"supported only for flattening, not from {format_shape(x.shape)} to {format_shape(shape)}"
    )


def _softmax(node: OnnxNode) -> Step:
    x, axis = _first(node), node.take("axis", 1 if node.file.opset < 13 else -1)
    if axis not in (1, 1 - len(x.shape)) or x.size.pixels > 1:
        raise UnsupportedError(
            f"supported only over classes, not on axis {axis} of {format_shape(x.shape)}"
        )
    return follow(node, x, "Softmax")


def _cast(node: OnnxNode) -> Step:
    node.take("saturate")
    if node.take("to") not in REAL_TYPES:
        raise UnsupportedError("supported only between floating-point types")
    return _first(node)


def shortest(value: float) -> float:
    """The shortest decimal that is the same in float32: 1e-5, not 9.99999975e-6."""
    return float(str(np.float32(value)))


_DECLARED = {op.onnx_type: op for op in OPS.values() if op.onnx_type}
STEPS: dict[str, Callable[[OnnxNode], Step]] = {
    **dict.fromkeys(_DECLARED, _declared),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div"), _arithmetic),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("Gemm", "MatMul"), _dense),
    **dict.fromkeys(("ReduceMean", "ReduceMax"), _reduce),
    **dict.fromkeys(("Gelu", "Swish"), _activation),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(RESHAPES, _reshape),
    "BatchNormalization": _norm,
    "Cast": _cast,
    "Conv": _conv,
    "Dropout": _dropout,
    "Erf": lambda node: follow(node, _first(node), "Erf"),
    "GlobalMaxPool": _global_pool,
    "Identity": _first,
    "Pad": _pad,
}
