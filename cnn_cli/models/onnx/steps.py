"""The values in an ONNX file that depend on the picture, and their rewriting into our ops."""

from collections import Counter
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops import Op
from cnn_cli.graph.ops.activations import Relu
from cnn_cli.graph.ops.linear import Conv, Dense
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.ops.pooling import AvgPool, Pool
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.models.onnx.file import UnsupportedError


class Scale(NamedTuple):
    """Times `gain`, plus `offset`, each with a value a channel."""

    gain: np.ndarray
    offset: np.ndarray

    def then(self, other: "Scale") -> "Scale":
        return Scale(self.gain * other.gain, self.offset * other.gain + other.offset)


class Margin(NamedTuple):
    sides: tuple[int, ...]
    """Top, bottom, left and right."""
    value: float


@dataclass(frozen=True, eq=False, repr=False)
class Step:
    """A value that depends on the picture, and how it comes from others."""

    inputs: tuple["Step", ...]
    shape: tuple[int, ...]
    """As ONNX has it: NxCxHxW or NxC."""
    action: Op | Scale | Margin | str | None = None
    """A string is the type of a node that is supported only beside others. None only reshapes."""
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


def output_of(op: Op, inputs: Sequence[Step]) -> Shape:
    tensors = [Tensor(x.size, flat=len(x.shape) == 2) for x in inputs]
    return Graph(tensors[0]).new_node(op, tensors).output.shape


def in_order(end: Step) -> list[Step]:
    """All that leads to `end`, each step after its inputs, and a first input before a second."""
    done: dict[Step, None] = {}
    waiting = [end]
    while waiting:
        if missing := [x for x in waiting[-1].inputs if x not in done]:
            waiting += reversed(missing)
        else:
            done[waiting.pop()] = None
    return list(done)


def without(end: Step, is_unwanted: Callable[[Step], bool]) -> Step:
    """A copy of `end` and all before it, in which each unwanted step is replaced by its input."""
    copies: dict[Step, Step] = {}
    for step in in_order(end):
        inputs = tuple(copies[x] for x in step.inputs)
        copies[step] = inputs[0] if inputs and is_unwanted(step) else replace(step, inputs=inputs)
    return copies[end]


def _joined(end: Step, join: Callable[[Step, Step], Step | None]) -> Step:
    """A copy in which `join` may make one step of a step and its only reader."""
    steps, copies = in_order(end), dict[Step, Step]()
    readers = Counter(x for step in steps for x in step.inputs)
    for step in steps:
        copy = replace(step, inputs=tuple(copies[x] for x in step.inputs))
        is_chain = [readers[x] for x in step.inputs] == [1]
        copies[step] = (is_chain and join(copy.inputs[0], copy)) or copy
    return copies[end]


def merge_scales(end: Step) -> Step:
    """With each run of scales as one, and without the steps that change nothing."""

    def join(step: Step, following: Step) -> Step | None:
        if isinstance(step.action, Scale) and isinstance(following.action, Scale):
            return replace(following, inputs=step.inputs, action=step.action.then(following.action))
        return None

    def is_identity(step: Step) -> bool:
        scale = step.action
        return isinstance(scale, Scale) and (scale.gain == 1).all() and not scale.offset.any()

    return without(_joined(without(end, lambda step: step.action is None), join), is_identity)


def absorb(end: Step) -> Step:
    """With scales and padding taken into the layers beside them, where that is possible."""
    return _joined(end, lambda *pair: _scaled(*pair) or _padded(*pair))


def _scaled(step: Step, following: Step) -> Step | None:
    """A layer with the scale that follows it taken into its weights."""
    layer, scale = step.action, following.action
    if not isinstance(scale, Scale) or not isinstance(layer, Conv | Dense | BatchNorm):
        return None
    weight, bias, *rest = step.arrays if len(step.arrays) > 1 else (*step.arrays, np.zeros(1))
    gain = scale.gain.astype(np.float32).reshape(-1, *[1] * (weight.ndim - 1))
    arrays = weight * gain, bias * scale.gain + scale.offset, *rest
    biased = replace(layer, bias=True) if isinstance(layer, Conv) else layer
    return replace(step, action=biased, arrays=arrays)


def _padded(step: Step, following: Step) -> Step | None:
    """A convolution or a pool with the Pad before it as its own padding, where that is the same."""
    margin, layer = step.action, following.action
    if not isinstance(margin, Margin) or not isinstance(layer, Conv | Pool):
        return None
    assert isinstance(layer.pad, tuple)
    total = tuple(map(sum, zip(margin.sides, layer.pad, strict=True)))
    wider: Op
    if isinstance(layer, Conv):
        wider, same = replace(layer, pad=total), margin.value == 0
    elif not isinstance(layer, AvgPool):
        never_negative = step.inputs[0].action == Relu()
        wider = replace(layer, pad=total)
        same = margin.value == -np.inf or (margin.value == 0 and never_negative)
    elif layer.count_pad or not any(layer.pad):
        wider, same = replace(layer, pad=total, count_pad=True), margin.value == 0
    else:
        # Uncounted padding at the far sides is how exporters write rounding up.
        wider = replace(layer, pad=margin.sides, ceil=True, count_pad=True)
        same = margin.value == 0 and not any(layer.pad[::2])
    try:
        same = same and output_of(wider, step.inputs) == following.size
    except CnnError:
        return None
    return replace(following, inputs=step.inputs, action=wider) if same else None


def as_op(step: Step) -> tuple[Op, tuple[np.ndarray, ...]]:
    """The op that does what `step` does, and its parameters' values."""
    channels = step.size.channels
    match step.action:
        case Op() as op:
            return op, step.arrays
        case Scale(gain, offset):
            variance = np.full(channels, 1 - BatchNorm.eps)
            return BatchNorm(), (gain, offset, np.zeros(channels), variance)
        case Margin(sides, 0):
            copy = Conv(channels, 1, pad=sides, groups=channels, bias=False)
            return copy, (np.ones((channels, 1, 1, 1)),)
        case Margin(_, value):
            raise UnsupportedError(f"{step.place}: padding with {value:g} is not supported")
    where = "as part of a GELU" if step.action == "Erf" else "at the end"
    raise UnsupportedError(f"{step.place}: supported only {where}")
