"""What the convolution algorithms have in common."""

from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import RESUME, Call, Private, Slot, call
from cnn_cli.backends.cpu.layout import aligned_zeros, cuts, pitch_of, share
from cnn_cli.backends.cpu.products import (
    BIAS_LEAD,
    Matrix,
    panel_floats,
    plain,
    shared_shuffle,
    shuffle,
)
from cnn_cli.backends.lowering import Operands
from cnn_cli.backends.plan import Plan
from cnn_cli.geometry import Pair, Window
from cnn_cli.graph.graph import Node


class PaddedMap(NamedTuple):
    """A map of `extent` that lies at `origin` in a padded or cropped one of size `outer`."""

    extent: Pair
    outer: Pair
    origin: Pair
    pitch: int

    @property
    def needed(self) -> bool:
        return self.extent != self.outer or any(self.origin)

    @property
    def row(self) -> int:
        return self.outer[1] * self.pitch

    @property
    def image(self) -> int:
        return self.outer[0] * self.row

    def floats(self, images: int) -> int:
        return images * self.image if self.needed else 0

    def enter(self, source: Any, area: Any, images: int) -> tuple[Any, list[Call]]:
        """Where the framed map is, and the calls that put it there."""
        if not self.needed:
            return source, []
        return area, [self.pad(source, area, images)]

    def pad(self, source: Any, target: Any, images: int) -> Call:
        return self._copy(source, self.extent, target, self.outer, 1, images)

    def leave(self, area: Any, target: Slot, images: int) -> tuple[Any, list[Call]]:
        """Where to write the framed map, and the calls that then take it to `target`."""
        if not self.needed:
            return target, []
        return area, [self._copy(area, self.outer, target, self.extent, -1, images)]

    def _copy(self, source: Any, had: Pair, target: Any, has: Pair, sign: int, images: int) -> Call:
        return call(
            "reframe",
            source=source,
            source_rows=had[0],
            source_row=had[1] * self.pitch,
            target=target,
            target_rows=has[0],
            target_row=has[1] * self.pitch,
            top=sign * self.origin[0],
            left=sign * self.origin[1] * self.pitch,
            images=images,
        )


class ConvAlgorithm:
    """What every algorithm shares: the bias, the padded input, and moving weights in and out.

    Weights are stored as PyTorch has them, and copied to the algorithm's layout before each step.
    Each thread sums the weights' gradient over its own images, unless those sums would be larger
    than their inputs. Then the work is `deferred`: threads share the inputs, and each takes a part
    of the weights, which keeps many threads from multiplying the memory traffic.
    """

    fewest = 1
    deferred = False
    overwrites_weights = False
    """The backward pass may not start until every thread has finished the forward one."""

    def __init__(
        self, node: Node, plan: Plan, threads: int, operands: Operands, normed: bool
    ) -> None:
        """If the output is `normed`, the bias has no gradient."""
        self.node, self.plan, self.threads = node, plan, threads
        (self.x,), self.y, (self.dx,), self.dy = operands
        weight, bias = node.parameters[0], next(iter(node.parameters[1:]), None)
        self.x_again = self.x
        """Where the backward pass finds x."""
        self.channels, self.filters = node.input.shape.channels, node.output.shape.channels
        self.x_pitch, self.y_pitch = (
            self.x.floats // node.input.shape.pixels,
            pitch_of(self.filters),
        )
        self.block_width = panel_floats(self.y_pitch)
        self.block_channels = max(192 // node.window.taps, 48)
        """With a panel of filters, this many channels' gradients fit the second-level cache."""
        self.weights = plan.store.view(weight)
        self.bias = aligned_zeros(BIAS_LEAD + self.y_pitch)
        self.bias_sums = Private(threads, 3 * self.y_pitch)
        self.learns_bias = bool(plan.training and bias and not normed)
        self.inward: list[tuple[Matrix, Matrix]] = []
        self.outward: list[tuple[Matrix, Matrix]] = []
        if bias:
            self.inward.append((self._row(plan.store.view(bias)), self._row(self.bias[BIAS_LEAD:])))
        if plan.training:
            self.gradients = plan.store.view(weight, plan.training.gradients)
            if bias and self.learns_bias:
                target = plan.store.view(bias, plan.training.gradients)
                self.outward.append((self._row(self.bias_sums), self._row(target)))
        self.arrange()

    def arrange(self) -> None:
        """Make the algorithm's own arrays, and list the copies `inward` and `outward`."""
        raise NotImplementedError

    def forward(self, images: int) -> list[Call]:
        raise NotImplementedError

    def conv_backward(self, images: int) -> list[Call]:
        """Add to this thread's sums for the weights' gradient, and write dx if it is wanted."""
        raise NotImplementedError

    def pack(self, thread: int) -> list[Call]:
        return [shared_shuffle(*pair, self.threads, thread) for pair in self.inward]

    def transform(self, thread: int) -> list[Call]:
        """Runs after `pack` and a barrier."""
        return []

    def backward(self, images: int) -> list[Call]:
        sums = call(
            "channel_sums",
            x=self.dy,
            sums=self.bias_sums,
            centred=False,
            resume=RESUME,
            pixels=images * self.node.output.shape.pixels,
            pitch=self.y_pitch,
        )
        return [sums] * self.learns_bias + self.conv_backward(images)

    def finish(self, thread: int) -> list[Call]:
        """Runs after a thread's last `backward`."""
        return []

    def collect(self, thread: int) -> list[Call]:
        """Runs after `finish` and a barrier."""
        calls = [shared_shuffle(*pair, self.threads, thread) for pair in self.outward]
        mine, taps = share(self.channels, self.threads, thread), self.node.window.taps
        for channels in cuts(mine, -(-len(mine) // self.block_channels)) if self.deferred else []:
            for first in range(0, self.y_pitch, self.block_width):
                filters = range(first, min(first + self.block_width, self.y_pitch))
                real = np.arange(first, min(filters.stop, self.filters))
                sums, summing = self.block_gradient(channels, filters)
                rows = np.arange(channels.start * taps, channels.stop * taps)
                target = Matrix(self.gradients, rows, real * self.channels * taps)
                calls += [
                    *summing,
                    shuffle(sums._replace(columns=sums.columns[: len(real)]), target),
                ]
        return calls

    def block_gradient(self, channels: range, filters: range) -> tuple[Matrix, list[Call]]:
        """Where a deferred block will be, with a row for each channel and tap, and its calls."""
        raise NotImplementedError

    def defer(self, inputs: int, sums: int) -> None:
        """Decide whether to defer, from the size of an image's inputs and a thread's sums."""
        larger = sums * self.threads > inputs * self.plan.batch
        self.deferred = bool(self.plan.training) and self.node.op.groups == 1 and larger

    def _row(self, memory: Any) -> Matrix:
        return plain(memory, 1, self.filters, 0)


def covers_once(window: Window, outputs: Pair, extent: Pair) -> bool:
    """Whether the windows touch every pixel of `extent` exactly once."""
    return all(
        axis.span == axis.size
        and (axis.stride == axis.size or count == 1)
        and axis.reach(count) == length
        for axis, count, length in zip(window, outputs, extent, strict=True)
    )
