"""Nodes that do not depend on the picture: exporters use them to work out shapes and weights."""

import math
from collections.abc import Callable
from typing import Any

import numpy as np
from onnx import helper

from cnn_cli.models.onnx.file import OnnxNode, UnsupportedError, room_for


def fold(node: OnnxNode) -> np.ndarray:
    """The output of one of FOLDED, whose inputs are all arrays."""
    if node.kind != "Identity":
        node.file.spend(sum(room_for(each.shape) for each in node.inputs if each is not None))
    return np.asarray(FOLDED[node.kind](node))


def reshaped(node: OnnxNode, shape: tuple[int, ...]) -> tuple[int, ...]:
    """What one of RESHAPES makes of `shape`."""
    # This array takes no memory, however it is reshaped.
    blank = np.broadcast_to(False, shape)
    if node.kind == "Flatten":
        return blank.reshape(math.prod(shape[: node.take("axis", 1)]), -1).shape
    if node.kind == "Reshape":
        literal, sizes = node.take("allowzero", 0), node.integers("shape", 1)
        return blank.reshape([n if n or literal else shape[i] for i, n in enumerate(sizes)]).shape
    axes = node.integers("axes", 1)
    change: Any = np.squeeze if node.kind == "Squeeze" else np.expand_dims
    return change(blank, None if axes is None else tuple(axes)).shape


def shape_of(node: OnnxNode, shape: tuple[int, ...]) -> np.ndarray:
    return np.array(shape, np.int64)[node.take("start") : node.take("end")]


def _constant(node: OnnxNode) -> Any:
    for name in ("value_int", "value_ints", "value_float", "value_floats"):
        if name in node.untaken:
            return np.array(node.take(name), np.int64 if "int" in name else np.float32)
    # Any other form is left untaken, and so refused.
    return node.file.array(node.take("value")) if "value" in node.untaken else 0


def _filled(node: OnnxNode) -> np.ndarray:
    value, shape = node.take("value"), node.integers("shape", 0)
    node.file.spend(room_for(shape))
    return np.full(shape, np.float32(0) if value is None else node.file.array(value).ravel()[0])


def _expand(node: OnnxNode) -> np.ndarray:
    shape = np.broadcast_shapes(node.inputs[0].shape, node.integers("shape", 1))
    node.file.spend(room_for(shape))
    return np.broadcast_to(node.inputs[0], shape)


def _gather(node: OnnxNode) -> np.ndarray:
    (data, indices), axis = node.inputs, node.take("axis", 0)
    node.file.spend(room_for(data.shape) // data.shape[axis] * room_for(indices.shape))
    return np.take(data, indices, axis)


def slices(node: OnnxNode, shape: tuple[int, ...]) -> tuple[slice, ...]:
    """What a Slice node takes of each axis."""
    starts, ends = node.integers("starts", 1), node.integers("ends", 2)
    axes = node.integers("axes", 3, list(range(len(starts))))
    steps = node.integers("steps", 4, [1] * len(starts))
    index = [slice(None)] * len(shape)
    for axis, start, end, step in zip(axes, starts, ends, steps, strict=True):
        index[axis] = slice(max(start, -shape[axis]), end, step)
    return tuple(index)


def _range(node: OnnxNode) -> np.ndarray:
    start, limit, delta = (each.item() for each in node.inputs)
    node.file.spend(math.ceil((limit - start) / delta))
    return np.arange(start, limit, delta, dtype=node.inputs[0].dtype)


def _product(node: OnnxNode) -> np.ndarray:
    data, axes = node.inputs[0], tuple(node.integers("axes", 1, []))
    node.require("noop_with_empty_axes", 0)
    return np.asarray(data.prod(axes or None, data.dtype, keepdims=node.switch("keepdims", True)))


def _clip(node: OnnxNode) -> np.ndarray:
    low, high = (node.constant(at, node.take(name)) for at, name in ((1, "min"), (2, "max")))
    bounds = (None if it is None else np.ravel(it)[0] for it in (low, high))
    return np.asarray(np.clip(node.inputs[0], *bounds), node.inputs[0].dtype)


def _cast(node: OnnxNode) -> np.ndarray:
    node.take("saturate")
    like = node.kind == "CastLike"
    kind = node.inputs[1].dtype if like else helper.tensor_dtype_to_np_dtype(node.take("to"))
    if kind.kind not in "biuf" or not issubclass(kind.type, np.number | np.bool_):
        raise ValueError(f"it makes numbers into {kind}")
    return node.inputs[0].astype(kind)


def _elementwise(function: Callable[..., Any]) -> Callable[[OnnxNode], np.ndarray]:
    def apply(node: OnnxNode) -> np.ndarray:
        if len(node.inputs) != getattr(function, "nin", 3):
            raise UnsupportedError(f"not supported on {len(node.inputs)} inputs")
        node.file.spend(room_for(np.broadcast(*node.inputs).shape))
        is_c_style = node.kind == "Mod" and node.switch("fmod")
        result = np.asarray((np.fmod if is_c_style else function)(*node.inputs))
        # Converting back makes a division of integers round towards zero, as ONNX's does.
        return result.astype(node.inputs[0].dtype) if node.kind in ("Div", "Pow") else result

    return apply


_FUNCTIONS: dict[str, Callable[..., Any]] = {
    "Add": np.add,
    "Ceil": np.ceil,
    "Div": np.divide,
    "Equal": np.equal,
    "Floor": np.floor,
    "Max": np.maximum,
    "Mod": np.mod,
    "Mul": np.multiply,
    "Neg": np.negative,
    "Pow": np.power,
    "Reciprocal": np.reciprocal,
    "Sqrt": np.sqrt,
    "Sub": np.subtract,
    "Where": np.where,
}
RESHAPES = ("Flatten", "Reshape", "Squeeze", "Unsqueeze")
FOLDED: dict[str, Callable[[OnnxNode], Any]] = {
    **dict.fromkeys(RESHAPES, lambda n: n.inputs[0].reshape(reshaped(n, n.inputs[0].shape))),
    **{kind: _elementwise(function) for kind, function in _FUNCTIONS.items()},
    "Cast": _cast,
    "CastLike": _cast,
    "Clip": _clip,
    "Concat": lambda node: np.concatenate(node.inputs, node.take("axis", 0)),
    "Constant": _constant,
    "ConstantOfShape": _filled,
    "Expand": _expand,
    "Gather": _gather,
    "Identity": lambda node: node.inputs[0],
    "Range": _range,
    "ReduceProd": _product,
    "Slice": lambda node: node.inputs[0][slices(node, node.inputs[0].shape)],
    "Transpose": lambda node: node.inputs[0].transpose(node.take("perm")),
}
