"""The picture's path through a graph, and the joining of its steps into our layers."""

from collections.abc import Iterator, Sequence
from dataclasses import dataclass, replace
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.models.onnx.file import UnsupportedError
from cnn_cli.nn.layers import Activation, AvgPool, BatchNorm, Conv, Dense, Layer, MaxPool
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape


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
    """A value that depends on the picture, and how it comes from the one before."""

    before: "Step | None"
    shape: tuple[int, ...]
    """As ONNX has it: NxCxHxW or NxC."""
    action: Layer | Scale | Margin | str | None = None
    """A string is the kind of a node that is supported only beside others. None only reshapes."""
    arrays: tuple[np.ndarray, ...] = ()
    """In the order of the layer's parameters."""
    place: str = ""
    position: int = 0
    """How many steps lead here."""
    nesting: int = 0

    @property
    def size(self) -> Shape:
        _, channels, height, width = (*self.shape, 1, 1)[:4]
        return Shape(height, width, channels)

    def path(self) -> list["Step"]:
        """From the first step after the input to this one."""
        steps, step = [], self
        while step.before:
            steps.append(step)
            step = step.before
        return steps[::-1]

    def scalings(self) -> Iterator[tuple["Step", Scale]]:
        """This step and the few before it of which it is a scaled copy, with each scale."""
        step, scale = self, Scale(np.ones(1), np.zeros(1))
        for _ in range(4):
            yield step, scale
            if not step.before or not isinstance(step.action, Scale):
                return
            scale = step.action.then(scale)
            step = step.before


def output_of(layer: Layer, size: Shape) -> Shape:
    return Network([layer], size, classes=1).output.shape


def branches(first: Step, second: Step) -> tuple[Step, list[Step], list[Step]]:
    """The step at which the paths to two others part, and each path from there."""
    ends, paths = [first, second], (list[Step](), list[Step]())
    while ends[0] is not ends[1]:
        longer = int(ends[1].position > ends[0].position)
        paths[longer].append(step := ends[longer])
        assert step.before
        ends[longer] = step.before
    return ends[0], paths[0][::-1], paths[1][::-1]


def merge_scales(path: Sequence[Step]) -> list[Step]:
    """`path` with each run of scales as one, and without the steps that change nothing."""
    merged: list[Step] = []
    for step in path:
        if isinstance(step.action, Scale):
            scale = step.action
            if merged and isinstance(earlier := merged[-1].action, Scale):
                scale = earlier.then(scale)
                merged.pop()
            if (scale.gain != 1).any() or scale.offset.any():
                merged.append(replace(step, action=scale))
        elif step.action is not None:
            merged.append(step)
    return merged


def to_layers(path: Sequence[Step]) -> tuple[tuple[Layer, ...], tuple[np.ndarray, ...]]:
    """The layers of a path that nothing else branches from, and all their arrays."""
    joined: list[Step] = []
    for step in merge_scales(path):
        earlier = joined[-1] if joined else None
        if earlier and (both := _scaled(earlier, step) or _padded(earlier, step)):
            joined[-1] = both
        else:
            joined.append(step)
    parts = [_alone(step) for step in joined]
    return tuple(layer for layer, _ in parts), tuple(a for _, arrays in parts for a in arrays)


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
    if not isinstance(margin, Margin) or not isinstance(layer, Conv | MaxPool):
        return None
    assert step.before
    assert isinstance(layer.pad, tuple)
    total = tuple(map(sum, zip(margin.sides, layer.pad, strict=True)))
    wider: Layer
    if isinstance(layer, Conv):
        wider, same = replace(layer, pad=total), margin.value == 0
    elif not isinstance(layer, AvgPool):
        never_negative = step.before.action == Activation("relu")
        wider = replace(layer, pad=total)
        same = margin.value == -np.inf or (margin.value == 0 and never_negative)
    elif layer.count_pad or not any(layer.pad):
        wider, same = replace(layer, pad=total, count_pad=True), margin.value == 0
    else:
        # Uncounted padding at the far sides is how exporters write rounding up.
        wider = replace(layer, pad=margin.sides, ceil=True, count_pad=True)
        same = margin.value == 0 and not any(layer.pad[::2])
    try:
        same = same and output_of(wider, step.before.size) == following.size
    except CnnError:
        return None
    return replace(following, action=wider) if same else None


def _alone(step: Step) -> tuple[Layer, tuple[np.ndarray, ...]]:
    channels = step.size.channels
    match step.action:
        case Layer() as layer:
            return layer, step.arrays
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
