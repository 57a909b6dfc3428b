"""ONNX values as arrangements of our maps, so that reshaping and transposing cost nothing.

A step's numbers are counted picture by picture, then pixel by pixel, then channel by channel. A
value keeps a list of offsets for each of its axes, and its element [i, j, ...] is the step's number
`start + offsets[0][i] + offsets[1][j] + ...`. A layer asks for the arrangement that it needs, and
is refused if the value does not have it.
"""

import math
from collections.abc import Sequence
from contextlib import suppress
from dataclasses import dataclass, replace
from typing import Any

import numpy as np

from cnn_cli.geometry import format_shape
from cnn_cli.graph.ops import Op
from cnn_cli.graph.ops.attention import TokenPool
from cnn_cli.graph.ops.linear import Flatten
from cnn_cli.graph.ops.resampling import Select
from cnn_cli.models.onnx.file import OnnxNode, UnsupportedError
from cnn_cli.models.onnx.steps import Step, follow, layer

_READS_PER_NUMBER = 8
"""Reading offsets takes time but no memory, so it counts for less against the file's allowance."""


@dataclass(frozen=True, eq=False, repr=False)
class Value:
    node: OnnxNode
    """The one that is reading it, which any new step is named after."""
    step: Step
    offsets: tuple[np.ndarray, ...]
    """Each begins with 0."""
    start: int = 0

    @classmethod
    def of(cls, node: OnnxNode, step: Step) -> "Value":
        """As NxCxHxW, or as NxC."""
        node.file.spend(sum(step.shape))
        strides = step.size.size, 1, step.size.width * step.size.channels, step.size.channels
        sides = zip(step.shape, strides, strict=False)
        return cls(node, step, tuple(np.arange(side) * stride for side, stride in sides))

    @classmethod
    def of_tokens(cls, node: OnnxNode, step: Step) -> "Value":
        """As N x pixels x C."""
        return cls.of(node, step).reshaped((*step.shape[:2], -1)).transposed((0, 2, 1))

    def read_by(self, node: OnnxNode) -> "Value":
        node.file.spend(sum(self.shape) // _READS_PER_NUMBER)
        return replace(self, node=node)

    @property
    def shape(self) -> tuple[int, ...]:
        return tuple(map(len, self.offsets))

    @property
    def batch(self) -> int:
        return self.step.shape[0]

    def axis(self, number: int) -> int:
        """Counted from the front."""
        return range(len(self.offsets))[number]

    @property
    def channel_axis(self) -> int:
        """The axis that moves within a pixel, or failing that the last of length 1."""
        moving = [at for at, it in enumerate(self.offsets) if (it % self.step.size.channels).any()]
        return (moving or [-1, *(at for at, side in enumerate(self.shape) if side == 1)])[-1]

    def transposed(self, order: Sequence[int]) -> "Value":
        if sorted(order) != list(range(len(self.offsets))):
            raise ValueError("its perm is not an order of the axes")
        return replace(self, offsets=tuple(self.offsets[axis] for axis in order))

    def reshaped(self, shape: Sequence[int]) -> "Value":
        waiting, offsets, rest = list(self.offsets), [], np.zeros(1, np.int64)
        for side in np.broadcast_to(False, self.shape).reshape(shape).shape:
            while len(rest) % side:
                self.node.file.spend(len(rest) * len(waiting[0]))
                rest = np.add.outer(rest, waiting.pop(0)).ravel()
            table = rest.reshape(side, -1)
            first, rest = table[:, 0], table[0]
            if (table != first[:, None] + rest).any():
                raise self._refusal("it mixes pixels with channels")
            offsets.append(first)
        return replace(self, offsets=tuple(offsets))

    def taken(self, axis: int, index: Any) -> "Value":
        """Indexed along one axis, by a slice or an array. The axis stays."""
        if not len(places := np.ravel(self.offsets[axis][index])):
            raise UnsupportedError("an empty result is not supported")
        self.node.file.spend(len(places) + sum(self.shape) // _READS_PER_NUMBER)
        offsets = list(self.offsets)
        offsets[axis] = places - places[0]
        return replace(self, offsets=tuple(offsets), start=self.start + int(places[0]))

    def then(self, action: Any, *arrays: np.ndarray) -> "Value":
        """After something that leaves each number in its place."""
        if isinstance(action, Op):
            return replace(self, step=layer(self.node, [self.step], action, *arrays))
        return replace(self, step=follow(self.node, self.step, action))

    def over(self, step: Step, axis: int) -> "Value":
        """The same pixels of another step, with all its channels along `axis`."""
        self.node.file.spend(sum(self.shape) + step.size.channels)
        old, new = self.step.size.channels, step.size.channels
        offsets = [it // old * new for it in self.offsets]
        offsets[axis] = np.arange(new)
        return Value(self.node, step, tuple(offsets), self.start // old * new)

    def along(self, axis: int) -> "Value":
        """The same value, of a step whose channels are exactly those along `axis`."""
        step, count = self.step, self.step.size.channels
        channels = self.start % count + self.offsets[axis]
        strays = any((it % count).any() for it in self._others(axis))
        if strays or channels.min() < 0 or channels.max() >= count:
            raise self._refusal(f"axis {self.axis(axis)} is not the channels")
        if np.array_equal(channels, np.arange(count)):
            return self
        if isinstance(step.action, Select):
            step, channels = step.inputs[0], np.array(step.action.channels)[channels]
        self.node.file.spend(len(channels))
        shape = step.shape[0], len(channels), *step.shape[2:]
        return self.over(follow(self.node, step, Select(tuple(channels.tolist())), shape), axis)

    def runs_over(self, axis: int, first: int, count: int) -> bool:
        """Whether the other axes go in order through `count` pixels of each picture."""
        size, others = self.step.size, replace(self, offsets=tuple(self._others(axis)))
        if self.start != first * size.channels or math.prod(others.shape) != self.batch * count:
            return False
        pictures, pixels = others.reshaped((self.batch, count)).offsets
        in_order = (np.diff(pictures) == size.size).all() & (np.diff(pixels) == size.channels).all()
        return bool(in_order)

    def whole(self, axis: int) -> Step:
        """The step that has its channels along `axis`, and all its pixels along the others."""
        x = self.along(axis)
        if not x.runs_over(axis, 0, x.step.size.pixels):
            raise self._refusal("its pixels have been cut or moved")
        return x.step

    def as_map(self) -> Step:
        """The step that this is, read as NxCxHxW."""
        if len(self.shape) != 4:
            raise UnsupportedError(f"supported only on NxCxHxW, not on {format_shape(self.shape)}")
        step = self.whole(1)
        if self.shape[2:] != step.size.extent:
            raise self._refusal("its pixels have been cut or moved")
        was_map = step.action == Flatten() and step.inputs[0].size.pixels == 1
        return step.inputs[0] if was_map else step

    def flattened(self) -> "Value":
        """For NxC: the same value, of a flatten layer."""
        size, places = self.step.size, self.start + self.offsets[1]
        if places.min() < 0 or places.max() >= size.size or (self.offsets[0] % size.size).any():
            raise self._refusal("it mixes pictures")
        places = places % size.channels * size.pixels + places // size.channels
        step = follow(self.node, self.step, Flatten(), (self.batch, size.size))
        return Value(self.node, step, (self.offsets[0], places - places[0]), int(places[0]))

    def settled(self) -> "Value":
        """With any flattening, or choice of channels or of the class token, made a layer."""
        x = self
        if x.shape == (x.batch, x.step.size.size) and len(x.step.shape) == 4:
            x = x.flattened()
        # Attention's heads, for one, stay as they are until the node that needs them.
        with suppress(UnsupportedError):
            x = x.along(axis := x.channel_axis)
            if x.step.size.height == 1 < x.step.size.width and x.runs_over(axis, 0, 1):
                first = Value.of(x.node, layer(x.node, [x.step], TokenPool("class")))
                lead = [side for at, side in enumerate(x.shape) if at != x.axis(axis)]
                order = np.insert(np.arange(len(lead)), x.axis(axis), len(lead))
                return first.reshaped((*lead, -1)).transposed(order.tolist())
        return x

    def _others(self, axis: int) -> list[np.ndarray]:
        return [it for at, it in enumerate(self.offsets) if at != self.axis(axis)]

    def _refusal(self, reason: str) -> UnsupportedError:
        return UnsupportedError(f"not supported on this {format_shape(self.shape)} value: {reason}")


def first_input(node: OnnxNode) -> Value:
    if not isinstance(x := node.inputs[0], Value):
        raise UnsupportedError("supported only with the picture's values as its first input")
    return x


def aligned(values: Sequence[Value], axis: int) -> list[Step]:
    """The steps of values whose pixels correspond. Any but the first may have one a picture."""
    first, *others = values = [x.along(axis) for x in values]
    size = first.step.size
    for x in others:
        own, is_single = x.step.size, x.step.size.pixels == 1 < size.pixels
        wanted, given = (
            [np.array(it) // unit for it in (value.start, *value._others(axis))]
            for value, unit in ((first, size.channels), (x, own.channels))
        )
        if is_single:
            # Only the axis of pictures moves, in both.
            wanted = [it // size.pixels for it in wanted]
            fits = first.runs_over(axis, 0, size.pixels)
        else:
            fits = own.extent == size.extent
        pairs = zip(wanted, given, strict=True)
        if not fits or any(b.size > a.size or (a != b).any() for a, b in pairs):
            shapes = " and ".join(format_shape(it.shape) for it in (first, x))
            raise UnsupportedError(f"not supported on {shapes}")
    return [x.step for x in values]
