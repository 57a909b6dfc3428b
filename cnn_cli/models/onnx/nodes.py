"""What each node does to the picture, in our own ops."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.geometry import Pair, Window, format_shape
from cnn_cli.graph.ops import OPS, Op
from cnn_cli.graph.ops.activations import Activation
from cnn_cli.graph.ops.attention import TokenPool
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Conv, ConvTranspose, Dense
from cnn_cli.graph.ops.normalization import BatchNorm, LayerNorm
from cnn_cli.graph.ops.pooling import AvgPool, GlobalAverage, GlobalMax, MaxPool
from cnn_cli.graph.ops.resampling import Upsample
from cnn_cli.models.onnx import arithmetic, attention, moving
from cnn_cli.models.onnx.constants import RESHAPES
from cnn_cli.models.onnx.file import REAL_TYPES, OnnxNode, UnsupportedError
from cnn_cli.models.onnx.layer_norms import combine
from cnn_cli.models.onnx.layouts import Value, first_input
from cnn_cli.models.onnx.steps import Step, check_size, layer, pointwise, shortest

_RESIZINGS = {
    ("nearest", "asymmetric", "floor"): "nearest",
    ("nearest", "half_pixel", "round_prefer_floor"): "nearest",
    ("nearest", "half_pixel", "round_prefer_ceil"): "nearest",
    ("linear", "half_pixel", ""): "bilinear",
    ("linear", "pytorch_half_pixel", ""): "bilinear",
}
"""Those that are our upsample at a whole factor, by mode, coordinates and rounding."""


def _on_map(node: OnnxNode, x: Step, op: Op, *arrays: Any) -> Value:
    return Value.of(node, layer(node, [x], op, *(it for it in arrays if it is not None)))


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


def _conv(node: OnnxNode) -> Value:
    x, weight, bias = first_input(node).as_map(), node.constant(1), node.constant(2)
    filters, channels, height, width = weight.shape
    groups, dilation = node.take("group", 1), tuple(node.take("dilations", [1, 1]))
    node.require("kernel_shape", [height, width])
    if channels * groups != x.size.channels:
        raise CnnError(f"its weights take {channels * groups} channels, not {x.size.channels}")
    stride, pad = _sliding(node, x, (height, width), dilation)
    op = Conv(filters, (height, width), stride, pad, dilation, groups, bias is not None)
    return _on_map(node, x, op, weight, bias)


def _conv_transpose(node: OnnxNode) -> Value:
    x, weight = first_input(node).as_map(), node.constant(1)
    _, filters, *size = weight.shape
    plain = {"kernel_shape": size, "group": 1, "dilations": [1, 1], "auto_pad": "NOTSET"}
    for name, value in plain.items():
        node.require(name, value)
    top, left, bottom, right = node.take("pads", [0] * 4)
    # Ours is the same on both axes, so the smaller gets it too, and more padding trims it off.
    extra = max(added := node.take("output_padding", [0, 0]))
    pad = top, bottom + extra - added[0], left, right + extra - added[1]
    op = ConvTranspose(filters, tuple(size), tuple(node.take("strides", [1, 1])), pad, extra)
    return _on_map(node, x, op, weight, node.constant(2, np.zeros(filters)))


def _resize(node: OnnxNode) -> Value:
    x, mode = first_input(node).as_map(), node.take("mode", "nearest")
    if node.file.opset < 11:
        raise UnsupportedError("supported only from opset 11")
    places = node.take("coordinate_transformation_mode", "half_pixel")
    rounding = node.take("nearest_mode", "round_prefer_floor") * (mode == "nearest")
    node.take("cubic_coeff_a"), node.take("extrapolation_value")
    plain = {"antialias": 0, "exclude_outside": 0, "keep_aspect_ratio_policy": "stretch"}
    for name, value in plain.items():
        node.require(name, value)
    sizes = node.constant(3)
    scales = node.constant(2) if sizes is None else sizes / x.shape
    factor = int(scales[-1])
    if (mode, places, rounding) not in _RESIZINGS or not np.array_equal(
        scales, [1, 1, factor, factor]
    ):
        raise UnsupportedError("supported only as nearest or bilinear upsampling by a whole factor")
    return _on_map(node, x, Upsample(factor, _RESIZINGS[mode, places, rounding]))


def _pool(node: OnnxNode) -> Value:
    x, (height, width) = first_input(node).as_map(), node.take("kernel_shape", [])
    node.require("dilations", [1, 1])
    stride, pad = _sliding(node, x, (height, width), (1, 1))
    settings = (height, width), stride, pad, node.switch("ceil_mode")
    if node.kind == "MaxPool":
        node.take("storage_order")
        return _on_map(node, x, MaxPool(*settings))
    return _on_map(node, x, AvgPool(*settings, node.switch("count_include_pad")))


def _reduce(node: OnnxNode) -> Value:
    """A global pool, the mean of the tokens after the first, or of each pixel's channels."""
    x, is_mean = first_input(node), "Max" not in node.kind
    every = list(range(len(x.shape)))
    node.take("noop_with_empty_axes")
    given = every[2:] if "Global" in node.kind else node.integers("axes", 1, [])
    axes, keeps = sorted(set(map(x.axis, given))), node.switch("keepdims", True)
    kept = [axis for axis in every if axis not in axes]
    shape = [x.shape[axis] if axis in kept else 1 for axis in (every if keeps else kept)]
    count, channels = math.prod(x.shape[axis] for axis in axes), x.step.size.channels
    if is_mean and count > 1 and x.channel_axis in axes and count == channels:
        last = x.transposed(kept + axes).reshaped([*(x.shape[it] for it in kept), -1]).along(-1)
        return last.over(combine(node, "ReduceMean", [last.step], 1), -1).reshaped(shape)
    if not axes or not kept:
        raise UnsupportedError(f"supported only over height and width, not over axes {given}")
    x = x.transposed(kept + axes).reshaped((x.batch, -1, count)).along(1)
    if is_mean and x.step.size.height == 1 and x.runs_over(1, 1, x.step.size.width - 1):
        step = layer(node, [x.step], TokenPool("mean"))
    elif len((step := x.whole(1)).shape) == 4:
        step = layer(node, [step], GlobalAverage() if is_mean else GlobalMax())
    return Value.of(node, step).reshaped(shape).settled()


def _batch_norm(node: OnnxNode) -> Value:
    node.take("momentum")
    node.require("spatial", 1)
    node.require("training_mode", 0)
    if node.outputs > 1 or not node.switch("is_test", node.file.opset > 6):
        raise UnsupportedError("training mode is not supported")
    op = BatchNorm(shortest(node.take("epsilon", 1e-5)))
    return first_input(node).along(1).then(op, *map(node.constant, range(1, 5)))


def _layer_norm(node: OnnxNode) -> Value:
    x = first_input(node)
    node.take("stash_type")
    if x.axis(node.take("axis", -1)) != x.axis(-1):
        raise UnsupportedError("supported only over the last axis")
    arrays = (_row(node.constant(index, np.zeros(1)), x.shape[-1]) for index in (1, 2))
    return x.along(-1).then(LayerNorm(shortest(node.take("epsilon", 1e-5))), *arrays)


def _row(array: np.ndarray, length: int) -> np.ndarray:
    """`array`, which is broadcast along the last axis, as a value for each place on it."""
    if array.size not in (1, length) or array.size not in (1, *array.shape[-1:]):
        raise UnsupportedError(
            f"supported only with one value a channel, not {format_shape(array.shape)}"
        )
    return np.broadcast_to(array.ravel(), length)


def _linear(node: OnnxNode) -> Value:
    """A dense layer, or on a map or on tokens a 1x1 convolution."""
    x = first_input(node)
    if node.kind == "MatMul" and isinstance(node.inputs[1], Value):
        return attention.product(x, node.inputs[1])
    x, weight, bias = x.along(-1), node.constant(1), node.constant(2)
    if weight.ndim != 2:
        raise UnsupportedError(
            f"supported only with a matrix of weights, not {format_shape(weight.shape)}"
        )
    node.require("transA", 0)
    node.take("broadcast")
    weight = weight if node.switch("transB") else weight.T
    units, inputs = weight.shape
    if inputs != x.shape[-1]:
        raise CnnError(f"its weights take {inputs:,} values, not {x.shape[-1]:,}")
    alpha, beta = node.take("alpha", 1.0), node.take("beta", 1.0)
    weight = weight if alpha == 1 else weight * alpha
    biases = [] if bias is None else [_row(bias, units) * np.float64(beta)]
    if len(x.step.shape) == 2:
        return x.over(layer(node, [x.step], Dense(units), weight, *biases or [np.zeros(units)]), -1)
    op = pointwise(units, bool(biases))
    return x.over(layer(node, [x.step], op, weight[..., None, None], *biases), -1)


def _dropout(node: OnnxNode) -> Value:
    node.take("seed")
    if node.constant(2, False) or not node.switch("is_test", node.file.opset > 6):
        raise UnsupportedError("training mode is not supported")
    rate = np.ravel(node.constant(1, node.take("ratio", 0.5)))[0]
    return first_input(node).then(Dropout(shortest(rate)))


def _softmax(node: OnnxNode) -> Value:
    x, is_old = first_input(node), node.file.opset < 13
    axis = x.axis(node.take("axis", 1 if is_old else -1))
    # It used to be over all the axes from that one on.
    rows = x.reshaped((*x.shape[:axis], -1)) if is_old else x
    return rows.along(axis).then(node.kind).reshaped(x.shape)


def _cast(node: OnnxNode) -> Value:
    node.take("saturate")
    if node.take("to") not in REAL_TYPES:
        raise UnsupportedError("supported only between floating-point types")
    return first_input(node)


_ACTIVATIONS = {
    op.onnx_type: op for op in OPS.values() if op.onnx_type and issubclass(op, Activation)
}
STEPS: dict[str, Callable[[OnnxNode], Value | list[Value]]] = {
    **dict.fromkeys(_ACTIVATIONS, lambda node: first_input(node).then(_ACTIVATIONS[node.kind]())),
    **dict.fromkeys(("Add", "Sub", "Mul", "Div", "Max", "Pow"), arithmetic.binary),
    **dict.fromkeys(("Neg", "Reciprocal", "Sqrt"), arithmetic.unary),
    **dict.fromkeys(
        ("Erf", "Erfc", "Gelu", "HardSigmoid", "LeakyRelu", "Swish"), arithmetic.activation
    ),
    **dict.fromkeys(("AveragePool", "MaxPool"), _pool),
    **dict.fromkeys(("Gemm", "MatMul"), _linear),
    **dict.fromkeys(("GlobalAveragePool", "GlobalMaxPool", "ReduceMean", "ReduceMax"), _reduce),
    **dict.fromkeys(("Softmax", "LogSoftmax"), _softmax),
    **dict.fromkeys(RESHAPES, moving.reshape),
    "BatchNormalization": _batch_norm,
    "Cast": _cast,
    "Clip": arithmetic.clip,
    "Concat": moving.concat,
    "Conv": _conv,
    "ConvTranspose": _conv_transpose,
    "Dropout": _dropout,
    "Gather": moving.gather,
    "Identity": first_input,
    "LayerNormalization": _layer_norm,
    "Pad": moving.pad,
    "Resize": _resize,
    "Slice": moving.slice_,
    "Split": moving.split,
    "Transpose": moving.transpose,
}
