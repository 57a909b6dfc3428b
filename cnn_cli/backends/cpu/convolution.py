"""Convolution by matrix products over tables of offsets, and depthwise convolution."""

from math import gcd, lcm
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import RESUME, Call, Private, Scratch, Slot, Within, call, scratch
from cnn_cli.backends.cpu.layout import aligned_zeros, grid, pitch_of
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.cpu.products import (
    BIAS_LEAD,
    Matrix,
    multiply,
    packed,
    packed_floats,
    plain,
    shared_shuffle,
)
from cnn_cli.backends.plan import Plan
from cnn_cli.geometry import Pair, Window
from cnn_cli.nn.ops import Convolve


class Operands(NamedTuple):
    x: Slot
    y: Slot
    dx: Slot | None
    dy: Slot | None


class Frame(NamedTuple):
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
        return area, [self._copy(source, self.extent, area, self.outer, 1, images)]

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


class Convolution:
    """What every algorithm shares: the bias, the padded input, and moving weights in and out.

    Weights are stored as PyTorch has them, and copied to the algorithm's layout before each step.
    """

    fewest = 1

    def __init__(self, op: Convolve, plan: Plan, threads: int, operands: Operands) -> None:
        self.op, self.plan, self.threads = op, plan, threads
        self.x, self.y, self.dx, self.dy = operands
        self.x_again = self.x
        """Where the backward pass finds x."""
        self.channels, self.filters = op.x.shape.channels, op.y.shape.channels
        self.x_pitch, self.y_pitch = self.x.floats // op.x.shape.pixels, pitch_of(self.filters)
        self.weights = plan.store.view(op.weight)
        self.bias = aligned_zeros(BIAS_LEAD + self.y_pitch)
        self.bias_sums = Private(threads, 3 * self.y_pitch)
        self.learns_bias = bool(plan.learning and op.bias and not op.bias_cancels)
        self.inward: list[tuple[Matrix, Matrix]] = []
        self.outward: list[tuple[Matrix, Matrix]] = []
        if op.bias:
            self.inward.append(
                (self._row(plan.store.view(op.bias)), self._row(self.bias[BIAS_LEAD:]))
            )
        if plan.learning:
            self.gradients = plan.store.view(op.weight, plan.learning.gradients)
            if op.bias and self.learns_bias:
                target = plan.store.view(op.bias, plan.learning.gradients)
                self.outward.append((self._row(self.bias_sums), self._row(target)))
        self.arrange()

    def arrange(self) -> None:
        """Make the algorithm's own arrays, and list the copies `inward` and `outward`."""
        raise NotImplementedError

    def forward(self, images: int) -> list[Call]:
        raise NotImplementedError

    def through(self, images: int) -> list[Call]:
        """Add to this thread's sums for the weights' gradient, and write dx if it is wanted."""
        raise NotImplementedError

    def pack(self, thread: int) -> list[Call]:
        return [shared_shuffle(*pair, self.threads, thread) for pair in self.inward]

    def transform(self, thread: int) -> list[Call]:
        """Follows `pack`, after a barrier."""
        return []

    def backward(self, images: int) -> list[Call]:
        sums = call(
            "channel_sums",
            x=self.dy,
            sums=self.bias_sums,
            centred=False,
            resume=RESUME,
            pixels=images * self.op.y.shape.pixels,
            pitch=self.y_pitch,
        )
        return [sums] * self.learns_bias + self.through(images)

    def finish(self, thread: int) -> list[Call]:
        """Follows a thread's last `backward`."""
        return []

    def collect(self, thread: int) -> list[Call]:
        """Follows `finish`, after a barrier."""
        return [shared_shuffle(*pair, self.threads, thread) for pair in self.outward]

    def _row(self, memory: Any) -> Matrix:
        return plain(memory, 1, self.filters, 0)


class Windowed(Convolution):
    """An algorithm that reads each output pixel's window in place."""

    @property
    def frame(self) -> Frame:
        window, extent = self.op.window, self.op.x.shape.extent
        height, width = self.op.y.shape.extent
        outer = window.rows.reach(height), window.columns.reach(width)
        origin = window.rows.before, window.columns.before
        return Frame(extent, outer if any(window.padding) else extent, origin, self.x_pitch)

    def windows(self, images: int) -> np.ndarray:
        frame, (down, across) = self.frame, self.op.window.stride
        height, width = self.op.y.shape.extent
        return grid(
            (images, frame.image), (height, down * frame.row), (width, across * frame.pitch)
        )

    @property
    def taps(self) -> np.ndarray:
        frame, (rows, columns) = self.frame, self.op.window
        return grid(
            (rows.size, rows.dilation * frame.row), (columns.size, columns.dilation * frame.pitch)
        )


class _Block(NamedTuple):
    """Groups that are multiplied as one block-diagonal matrix, so that they fill whole vectors."""

    channels: range
    filters: range
    weights: Matrix
    transposed: Matrix | None
    sums: Matrix | None


class Direct(Windowed):
    def arrange(self) -> None:
        groups, lanes = self.op.groups, host().lanes
        channels, filters = self.channels // groups, self.filters // groups
        together = lcm(lanes // gcd(lanes, channels), lanes // gcd(lanes, filters))
        self.blocks = [
            self._block(range(first, min(first + together, groups)), channels, filters)
            for first in range(0, groups, together)
        ]
        # Weights too large for the cache have to serve more rows each time that they are read.
        rows = 24 if self.op.weight.size < 64 * 1024 else 64
        self.fewest = -(-rows // self.op.y.shape.pixels)

    def _block(self, groups: range, channels: int, filters: int) -> _Block:
        taps, count = self.op.window.taps, len(groups)
        depth, wide, deep = (
            taps * count * channels,
            pitch_of(count * filters),
            pitch_of(count * channels),
        )
        weights = packed(aligned_zeros(packed_floats(depth, wide)), depth, wide)
        transposed = sums = None
        if self.dx:
            shape = count * filters, taps * deep
            transposed = packed(aligned_zeros(packed_floats(*shape)), *shape)
        if self.dy:
            sums = weights._replace(memory=Private(self.threads, weights.memory.size))
        for index, group in enumerate(groups):
            own = slice(index * filters, (index + 1) * filters)
            stored = plain(self.weights, self.filters, channels * taps, channels * taps)
            stored = stored._replace(rows=stored.rows[group * filters : (group + 1) * filters])
            rows = weights.rows[index * channels + grid((channels, 1), (taps, count * channels))]
            by_filter = Matrix(self.weights, stored.columns, stored.rows)
            self.inward.append((by_filter, Matrix(weights.memory, rows, weights.columns[own])))
            if transposed:
                columns = transposed.columns[index * channels + grid((channels, 1), (taps, deep))]
                self.inward.append(
                    (stored, Matrix(transposed.memory, transposed.rows[own], columns))
                )
            if sums:
                target = by_filter._replace(memory=self.gradients)
                self.outward.append((Matrix(sums.memory, rows, weights.columns[own]), target))
        return _Block(
            range(groups.start * channels, groups.stop * channels),
            range(groups.start * filters, groups.stop * filters),
            weights,
            transposed,
            sums,
        )

    def _patches(self, x: Any, block: _Block, images: int, channels: int) -> Matrix:
        columns = (self.taps[:, None] + np.arange(channels)).ravel()
        return Matrix(Within(x, block.channels.start), self.windows(images), columns)

    def _outputs(self, y: Any, block: _Block, images: int, filters: int) -> Matrix:
        rows = images * self.op.y.shape.pixels
        return plain(Within(y, block.filters.start), rows, filters, self.y_pitch)

    def forward(self, images: int) -> list[Call]:
        x, calls = self.frame.enter(self.x, Scratch(0, self.frame.floats(images)), images)
        for block in self.blocks:
            calls += multiply(
                self._patches(x, block, images, len(block.channels)),
                block.weights,
                self._outputs(self.y, block, images, len(block.weights.columns)),
                bias=self.bias,
                bias_start=block.filters.start,
            )
        return calls

    def through(self, images: int) -> list[Call]:
        frame = self.frame
        (area,) = scratch(frame.floats(images))
        x, calls = frame.enter(self.x_again, area, images)
        for block in self.blocks:
            assert block.sums
            patches = self._patches(x, block, images, len(block.channels))
            calls += multiply(
                Matrix(patches.memory, patches.columns, patches.rows),
                self._outputs(self.dy, block, images, len(block.sums.columns)),
                block.sums,
                accumulate=RESUME,
            )
        if not self.dx:
            return calls
        # Scattering each window's gradient costs what the forward pass does, at any stride.
        dx, crop = frame.leave(area, self.dx, images)
        adding = not covers_once(self.op.window, self.op.y.shape.extent, frame.outer)
        calls += [call("zero", target=dx, floats=images * frame.image)] * adding
        for block in self.blocks:
            assert block.transposed
            calls += multiply(
                self._outputs(self.dy, block, images, len(block.filters)),
                block.transposed,
                self._patches(dx, block, images, pitch_of(len(block.channels))),
                accumulate=adding,
            )
        return calls + crop


class Depthwise(Windowed):
    def arrange(self) -> None:
        taps = self.op.window.taps
        stored = Matrix(self.weights, grid((taps, 1)), grid((self.filters, taps)))
        self.packed = plain(aligned_zeros(taps * self.y_pitch), taps, self.filters, self.y_pitch)
        self.sums = Private(self.threads, taps * self.y_pitch)
        self.inward.append((stored, self.packed))
        if self.dy:
            target = stored._replace(memory=self.gradients)
            self.outward.append((self.packed._replace(memory=self.sums), target))

    def transform(self, thread: int) -> list[Call]:
        return [call("zero", target=self.sums, floats=self.packed.memory.size)]

    def _arguments(self, images: int) -> dict[str, Any]:
        return {
            "windows": self.windows(images),
            "pixels": images * self.op.y.shape.pixels,
            "offsets": self.taps,
            "taps": self.op.window.taps,
            "weights": self.packed.memory,
            "pitch": self.y_pitch,
        }

    def forward(self, images: int) -> list[Call]:
        x, calls = self.frame.enter(self.x, Scratch(0, self.frame.floats(images)), images)
        bias = self.bias[BIAS_LEAD:]
        return [*calls, call("depthwise", x=x, y=self.y, bias=bias, **self._arguments(images))]

    def through(self, images: int) -> list[Call]:
        frame = self.frame
        area, dx = scratch(frame.floats(images), images * frame.image)
        x, calls = frame.enter(self.x_again, area, images)
        dx, crop = frame.leave(dx, self.dx, images) if self.dx else (dx, [])
        return [
            *calls,
            call("zero", target=dx, floats=images * frame.image),
            call(
                "depthwise_back",
                x=x,
                dy=self.dy,
                dx=dx,
                d_weights=self.sums,
                **self._arguments(images),
            ),
            *crop,
        ]


def covers_once(window: Window, outputs: Pair, extent: Pair) -> bool:
    """Whether the windows touch every pixel of `extent` exactly once."""
    return all(
        axis.span == axis.size
        and (axis.stride == axis.size or count == 1)
        and axis.reach(count) == length
        for axis, count, length in zip(window, outputs, extent, strict=True)
    )
