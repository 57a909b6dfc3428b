"""Nodes that only move numbers about: they reshape, transpose, cut, join or pad."""

import numpy as np

from cnn_cli.graph.ops.attention import TokenPool
from cnn_cli.graph.ops.branches import Concat
from cnn_cli.models.onnx.attention import with_class_token
from cnn_cli.models.onnx.constants import reshaped, slices
from cnn_cli.models.onnx.file import OnnxNode, UnsupportedError
from cnn_cli.models.onnx.layouts import Value, aligned, first_input
from cnn_cli.models.onnx.metadata import IMPLIED
from cnn_cli.models.onnx.steps import Margin, follow, layer


def reshape(node: OnnxNode) -> Value:
    x = first_input(node)
    shape, vector = reshaped(node, x.shape), (x.batch, x.step.size.size)
    if node.kind == "Flatten" and shape == vector:
        if node.name.endswith(IMPLIED) and len(x.shape) == 4:
            return Value.of(node, follow(node, x.as_map(), None, vector))
        return x.reshaped(shape).flattened().settled()
    return x.reshaped(shape).settled()


def transpose(node: OnnxNode) -> Value:
    x = first_input(node)
    return x.transposed(node.take("perm", list(reversed(range(len(x.shape))))))


def slice_(node: OnnxNode) -> Value:
    x = first_input(node)
    for axis, index in enumerate(slices(node, x.shape)):
        x = x.taken(axis, index)
    return x.settled()


def gather(node: OnnxNode) -> Value:
    x, indices = first_input(node), node.constant(1)
    axis = x.axis(node.take("axis", 0))
    shape = *x.shape[:axis], *indices.shape, *x.shape[axis + 1 :]
    return x.taken(axis, indices).reshaped(shape).settled()


def split(node: OnnxNode) -> list[Value]:
    x, count = first_input(node), node.take("num_outputs", node.outputs)
    length = x.shape[axis := node.take("axis", 0)]
    if (sizes := node.constant(1, node.take("split"))) is None:
        sizes = np.diff(np.minimum(np.arange(node.outputs + 1) * -(-length // count), length))
    if not len(sizes) == count == node.outputs or sum(sizes) != length or min(sizes) < 0:
        raise ValueError("its parts do not make up its input")
    parts = zip(sizes, np.cumsum(sizes), strict=True)
    return [x.taken(axis, slice(end - size, end)).settled() for size, end in parts]


def concat(node: OnnxNode) -> Value:
    axis = node.take("axis", 1)
    match node.inputs:
        case [np.ndarray() as token, Value(shape=(_, _, _)) as patches] if axis in (1, -2):
            return with_class_token(patches, token)
    first = first_input(node)
    if not all(isinstance(x, Value) and len(x.shape) == len(first.shape) for x in node.inputs):
        raise UnsupportedError("supported only on computed values, or for one class token")
    steps = aligned(node.inputs, axis)
    if [x.action for x in steps] == [TokenPool("class"), TokenPool("mean")] and (
        steps[0].inputs == steps[1].inputs
    ):
        joined = layer(node, steps[0].inputs, TokenPool("both"))
    else:
        joined = layer(node, steps, Concat())
    return first.over(joined, axis)


def pad(node: OnnxNode) -> Value:
    x, pads = first_input(node), node.integers("pads", 1)
    node.require("mode", "constant")
    value = float(np.ravel(node.constant(2, node.take("value", 0.0)))[0])
    axes = node.integers("axes", 3, list(range(len(x.shape))))
    ends = np.zeros((len(x.shape), 2), np.int64)
    ends[axes] = np.reshape(pads, (2, len(axes))).T
    if not ends.any():
        return x
    is_last = len(x.shape) == 4 and x.shape[1:] == x.step.size and not ends[3].any()
    order = [0, 3, 1, 2] if is_last and x.channel_axis == 3 else list(range(len(x.shape)))
    step, ends = x.transposed(order).as_map(), ends[order]
    if ends[:2].any() or ends.min() < 0:
        raise UnsupportedError("supported only for adding rows and columns")
    top, bottom, left, right = sides = tuple(ends[2:].ravel().tolist())
    height, width, channels = step.size
    shape = x.batch, channels, height + top + bottom, width + left + right
    padded = Value.of(node, follow(node, step, Margin(sides, value), shape))
    return padded.transposed(np.argsort(order).tolist())
