"""Convolution by matrix products over tables of offsets, and depthwise convolution."""

from math import gcd, lcm
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import RESUME, Call, Private, Scratch, Shared, Within, call, scratch
from cnn_cli.backends.cpu.convolution import BLOCK_CHANNELS, ConvAlgorithm, PaddedMap, covers_once
from cnn_cli.backends.cpu.layout import aligned_zeros, grid, pitch_of, staggered
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.cpu.products import (
    BIAS_LEAD,
    Matrix,
    multiply,
    packed,
    packed_floats,
    plain,
    shuffle,
)


class Windowed(ConvAlgorithm):
    """An algorithm that reads each output pixel's window in place."""

    @property
    def frame(self) -> PaddedMap:
        window, extent = self.node.window, self.node.input.shape.extent
        height, width = self.node.output.shape.extent
        outer = window.rows.reach(height), window.columns.reach(width)
        origin = window.rows.before, window.columns.before
        return PaddedMap(extent, outer if any(window.padding) else extent, origin, self.x_pitch)

    def windows(self, images: int) -> np.ndarray:
        frame, (down, across) = self.frame, self.node.window.stride
        height, width = self.node.output.shape.extent
        return grid(
            (images, frame.image), (height, down * frame.row), (width, across * frame.pitch)
        )

    @property
    def taps(self) -> np.ndarray:
        frame, (rows, columns) = self.frame, self.node.window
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
        groups, lanes = self.node.op.groups, host().lanes
        channels, filters = self.channels // groups, self.filters // groups
        together = lcm(lanes // gcd(lanes, channels), lanes // gcd(lanes, filters))
        # With few channels most lanes of dx would be spare, so its taps share vectors instead and
        # are scattered one value at a time. That takes about four multiply-adds' time for each.
        spare = filters * (self.x_pitch - channels) / lanes
        self.narrow = groups == 1 and channels < lanes and spare > 4 * channels
        self.defer(self.frame.image + self.y.floats, self.weights.size)
        if self.deferred:
            self.all_x, self.all_dy = (
                Shared(aligned_zeros(self.plan.batch * floats), floats)
                for floats in (staggered(self.frame.image), self.y.floats)
            )
            rows = min(BLOCK_CHANNELS, self.channels) * self.node.window.taps
            self.block_sums = Private(self.threads, rows * self.block_width)
        self.blocks = [
            self._block(range(first, min(first + together, groups)), channels, filters)
            for first in range(0, groups, together)
        ]
        # Weights too large for the cache have to serve more rows each time that they are read.
        rows = 24 if self.weights.size < 64 * 1024 else 64
        self.fewest = -(-rows // self.node.output.shape.pixels)

    def _block(self, groups: range, channels: int, filters: int) -> _Block:
        taps, count = self.node.window.taps, len(groups)
        depth, wide = taps * count * channels, pitch_of(count * filters)
        deep = channels if self.narrow else pitch_of(count * channels)
        weights = packed(aligned_zeros(packed_floats(depth, wide)), depth, wide)
        transposed = sums = None
        if self.dx:
            shape = count * filters, pitch_of(taps * deep)
            transposed = packed(aligned_zeros(packed_floats(*shape)), *shape)
        if self.plan.training and not self.deferred:
            sums = weights._replace(memory=Private(self.threads, weights.memory.size))
        # Stored weights run along taps and packed ones along channels. Copying a few taps for every
        # channel in turn uses each cache line of both while it is still there.
        order = np.argsort(np.tile(np.arange(taps) // 8, channels), kind="stable")
        for index, group in enumerate(groups):
            own = slice(index * filters, (index + 1) * filters)
            starts = np.arange(group * filters, (group + 1) * filters) * channels * taps
            stored, by_filter = (
                Matrix(self.weights, starts, order),
                Matrix(self.weights, order, starts),
            )
            rows = weights.rows[index * channels + grid((channels, 1), (taps, count * channels))][
                order
            ]
            self.inward.append((by_filter, Matrix(weights.memory, rows, weights.columns[own])))
            if transposed:
                columns = transposed.columns[index * channels + grid((channels, 1), (taps, deep))]
                target = Matrix(transposed.memory, transposed.rows[own], columns[order])
                self.inward.append((stored, target))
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
        rows = images * self.node.output.shape.pixels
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

    def conv_backward(self, images: int) -> list[Call]:
        return self.weight_gradient(images) + (self.input_gradient(images) if self.dx else [])

    def weight_gradient(self, images: int) -> list[Call]:
        frame = self.frame
        x, calls = frame.enter(self.x_again, Scratch(0, frame.floats(images)), images)
        if self.deferred:
            calls += [
                _keep(x, frame.image, self.all_x, images),
                _keep(self.dy, self.y.floats, self.all_dy, images),
            ]
        for block in self.blocks:
            if not block.sums:
                continue
            patches = self._patches(x, block, images, len(block.channels))
            calls += multiply(
                patches.transposed,
                self._outputs(self.dy, block, images, len(block.sums.columns)),
                block.sums,
                accumulate=RESUME,
            )
        return calls

    def input_gradient(self, images: int) -> list[Call]:
        """Scattering each window's gradient costs what the forward pass does, at any stride."""
        frame = self.frame
        rows, values = images * self.node.output.shape.pixels, self.node.window.taps * self.channels
        area, spread = scratch(frame.floats(images), rows * pitch_of(values) * self.narrow)
        dx, crop = frame.leave(area, self.dx, images)
        adding = self.narrow or not covers_once(
            self.node.window, self.node.output.shape.extent, frame.outer
        )
        calls = [call("zero", target=dx, floats=images * frame.image)] * adding
        for block in self.blocks:
            assert block.transposed
            dy = self._outputs(self.dy, block, images, len(block.filters))
            if self.narrow:
                parts = plain(spread, rows, pitch_of(values), pitch_of(values))
                calls += multiply(dy, block.transposed, parts)
                targets = self._patches(dx, block, images, self.channels)
                calls.append(shuffle(parts._replace(columns=parts.columns[:values]), targets, True))
            else:
                targets = self._patches(dx, block, images, pitch_of(len(block.channels)))
                calls += multiply(dy, block.transposed, targets, accumulate=adding)
        return calls + crop

    def block_gradient(self, channels: range, filters: range) -> tuple[Matrix, list[Call]]:
        batch, taps = self.plan.batch, self.node.window.taps
        windows = (grid((batch, self.all_x.floats))[:, None] + self.windows(1)).ravel()
        patches = Matrix(self.all_x.all, (self.taps[:, None] + channels).ravel(), windows)
        dy = plain(self.all_dy.all[filters.start :], len(windows), len(filters), self.y_pitch)
        sums = plain(self.block_sums, len(channels) * taps, len(filters), len(filters))
        by_tap = sums._replace(rows=sums.rows.reshape(-1, taps).T.ravel())
        return sums, multiply(patches, dy, by_tap)


def _keep(source: Any, floats: int, target: Shared, images: int) -> Call:
    return PaddedMap((images, floats), (images, target.floats), (0, 0), 1).pad(source, target, 1)


class Depthwise(Windowed):
    def arrange(self) -> None:
        taps = self.node.window.taps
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
            "pixels": images * self.node.output.shape.pixels,
            "offsets": self.taps,
            "taps": self.node.window.taps,
            "weights": self.packed.memory,
            "pitch": self.y_pitch,
        }

    def forward(self, images: int) -> list[Call]:
        x, calls = self.frame.enter(self.x, Scratch(0, self.frame.floats(images)), images)
        bias = self.bias[BIAS_LEAD:]
        return [*calls, call("depthwise", x=x, y=self.y, bias=bias, **self._arguments(images))]

    def conv_backward(self, images: int) -> list[Call]:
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
