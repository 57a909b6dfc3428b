"""The steps that an ONNX file takes from the picture, before they are our layers."""

import math
from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.geometry import MAX_SIZE, format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops import Op
from cnn_cli.graph.ops.linear import Conv
from cnn_cli.graph.ops.settings import check_settings
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.models.onnx.file import OnnxNode, UnsupportedError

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


class Scale(NamedTuple):
    """Times `gain`, plus `offset`, each with a value a channel."""

    gain: np.ndarray
    offset: np.ndarray

    def then(self, other: "Scale") -> "Scale":
        return Scale(self.gain * other.gain, self.offset * other.gain + other.offset)

    def applied_to(self, weight: np.ndarray, bias: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """A layer's weights and bias, with this scale after it taken in."""
        gain = self.gain.astype(np.float32).reshape(-1, *[1] * (weight.ndim - 1))
        return weight * gain, bias * self.gain + self.offset


class Margin(NamedTuple):
    sides: tuple[int, ...]
    """Top, bottom, left and right."""
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A map or a vector that depends on the picture, and how it comes from others."""

    inputs: tuple["Step", ...]
    shape: tuple[int, ...]
    """NxCxHxW or NxC."""
    action: Any = None
    """An op, a Scale or a Margin; None only reshapes. Any other must become part of a layer."""
    arrays: tuple[np.ndarray, ...] = ()
    """In the order of the op's parameters."""
    place: str = ""
    """Its node, as messages describe it."""
    name: str = ""

    @property
    def size(self) -> Shape:
        _, channels, height, width = (*self.shape, 1, 1)[:4]
        return Shape(height, width, channels)

    def scalings(self) -> Iterator[tuple["Step", Scale]]:
        """This step and the few before it of which it is a scaled copy, with each scale."""
        step, scale = self, Scale(np.ones(1), np.zeros(1))
        for _ in range(4):
            yield step, scale
            if not isinstance(step.action, Scale):
                return
            scale = step.action.then(scale)
            (step,) = step.inputs


def output_of(op: Op, inputs: Sequence[Step]) -> Tensor:
    tensors = [Tensor(x.size, flat=len(x.shape) == 2) for x in inputs]
    return Graph(tensors[0]).new_node(op, tensors).output


def follow(node: OnnxNode, x: Step, action: Any, shape: Any = None) -> Step:
    """The step after `x`. Its shape is the same unless given."""
    if shape and math.prod(shape) != math.prod(x.shape):
        check_size(shape[1:])
    return Step((x,), shape or x.shape, action, place=node.place, name=node.name)


def layer(node: OnnxNode, inputs: Sequence[Step], op: Op, *arrays: np.ndarray) -> Step:
    """The step of an op, whose settings must be ones that --arch could give."""
    node.file.spend(sum(array.size for array in arrays))
    try:
        check_settings(op)
        y = output_of(op, inputs)
    except CnnError as error:
        raise UnsupportedError(error.message) from error
    shape = (inputs[0].shape[0], y.shape.channels, *y.shape.extent)[: 2 if y.flat else 4]
    return replace(follow(node, inputs[0], op, shape), inputs=tuple(inputs), arrays=arrays)


def pointwise(filters: int, bias: bool) -> Conv:
    return Conv(filters, (1, 1), (1, 1), (0, 0, 0, 0), (1, 1), 1, bias)


def is_pointwise(action: Any) -> bool:
    return isinstance(action, Conv) and action == pointwise(action.filters, action.bias)


def with_bias(step: Step) -> tuple[np.ndarray, ...]:
    """Its arrays, with zeros for a bias that it lacks."""
    return step.arrays if len(step.arrays) > 1 else (*step.arrays, np.zeros(step.size.channels))


def shortest(value: float) -> float:
    """The shortest decimal that is the same in float32: 1e-5, not 9.99999975e-6."""
    return float(str(np.float32(value)))
