"""Convolution by matrix products over tables of offsets."""

from collections.abc import Callable
from math import gcd, lcm, prod
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import RESUME, Call, Private, Scratch, Shared, Within, call, scratch
from cnn_cli.backends.cpu.convolution import ConvAlgorithm, PaddedMap, covers_once
from cnn_cli.backends.cpu.layout import LINE, aligned_zeros, grid, pitch_of, staggered
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.cpu.products import (
    Matrix,
    multiply,
    packed,
    packed_floats,
    plain,
    shuffle,
)

_CACHED_WEIGHTS = 64 * 1024


class _Panels(NamedTuple):
    """Maps with their channels cut into panels of `width`, each holding every image's pixels."""

    pixels: int
    pitch: int
    width: int
    image: int

    def floats(self, images: int) -> int:
        return -(-self.pitch // self.width) * images * self.image

    def columns(self, images: int) -> np.ndarray:
        return grid((-(-self.pitch // self.width), images * self.image), (self.width, 1))

    def copy(self, source: Any, target: Any, images: int, capacity: int) -> Call:
        rows, columns = (
            grid((images, self.image), (self.pixels, self.width)),
            self.columns(capacity),
        )
        if self.pitch % host().lanes:
            whole = plain(source, len(rows), self.pitch, self.pitch)
            return shuffle(whole, Matrix(target, rows, columns))
        places = {"target": target, "target_rows": rows, "target_columns": columns}
        return call("copy_vectors", source=source, rows=len(rows), pitch=self.pitch, **places)


class _Block(NamedTuple):
    """Groups that are multiplied as one block-diagonal matrix, so that they fill whole vectors."""

    channels: range
    filters: range
    weights: Matrix
    transposed: Matrix | None
    sums: Matrix | None


class Direct(ConvAlgorithm):
    """Reads each output pixel's window in place."""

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

    def arrange(self) -> None:
        groups, lanes = self.node.op.groups, host().lanes
        channels, filters = self.channels // groups, self.filters // groups
        together = lcm(lanes // gcd(lanes, channels), lanes // gcd(lanes, filters))
        # With few channels most lanes of dx would be spare, so its taps share vectors instead and
        # are scattered one value at a time. That takes about four multiply-adds' time for each.
        spare = filters * (self.x_pitch - channels) / lanes
        self.narrow = groups == 1 and channels < lanes and spare > 4 * channels
        self.defer(self.frame.image + self.y.floats, self.weights.size)
        self.x_panels = self._panels(prod(self.frame.outer), self.x_pitch, LINE, staggered)
        self.dy_panels = self._panels(self.node.output.shape.pixels, self.y_pitch, self.block_width)
        if self.deferred:
            self.all_x, self.all_dy = (
                Shared(aligned_zeros(panels.floats(self.plan.batch)), panels.image)
                for panels in (self.x_panels, self.dy_panels)
            )
            rows = min(self.block_channels, self.channels) * self.node.window.taps
            self.block_sums = Private(self.threads, rows * self.block_width)
        self.blocks = [
            self._block(range(first, min(first + together, groups)), channels, filters)
            for first in range(0, groups, together)
        ]
        # Weights too large for the cache have to serve more rows each time that they are read.
        rows = 24 if self.weights.size < _CACHED_WEIGHTS else 64
        self.fewest = -(-rows // self.node.output.shape.pixels)

    def _panels(
        self, pixels: int, pitch: int, width: int, space: Callable[[int], int] = int
    ) -> _Panels:
        """The layout in which the weights' gradient reads a map.

        It walks from pixel to pixel, and a stride of many pairs of cache lines would use only a few
        of the cache's sets. If copying the map is worth it, the stride is made short.
        """
        wide = self.node.op.groups == 1 and min(self.channels, self.filters) >= 64
        if wide and pitch >= 8 * LINE and pitch % (2 * LINE) == 0:
            return _Panels(pixels, pitch, width, space(pixels * width))
        return _Panels(pixels, pitch, pitch, (space if self.deferred else int)(pixels * pitch))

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
        frame, panels = self.frame, (self.x_panels, self.dy_panels)
        sizes = (it.floats(images) * (it.width < it.pitch) for it in panels)
        area, x_area, dy_area = scratch(frame.floats(images), *sizes)
        x, calls = frame.enter(self.x_again, area, images)
        if self.deferred:
            return [
                *calls,
                self.x_panels.copy(x, self.all_x, images, self.plan.batch),
                self.dy_panels.copy(self.dy, self.all_dy, images, self.plan.batch),
            ]
        dy = self.dy
        if x_area.floats:
            calls.append(self.x_panels.copy(x, x := x_area, images, images))
        if dy_area.floats:
            calls.append(self.dy_panels.copy(dy, dy := dy_area, images, images))
        for block in self.blocks:
            assert block.sums
            filters = range(block.filters.start, pitch_of(block.filters.stop))
            sides = self._gradient_sides(x, dy, images, block.channels, filters)
            cold = self.weights.size >= _CACHED_WEIGHTS
            calls += multiply(*sides, block.sums, accumulate=RESUME, cold=cold)
        return calls

    def _gradient_sides(
        self, x: Any, dy: Any, images: int, channels: range, filters: range
    ) -> tuple[Matrix, Matrix]:
        """Their product has a row for each tap and channel, and a column for each filter."""
        xs, dys = self.x_panels, self.dy_panels
        taps, windows = (it // xs.pitch * xs.width for it in (self.taps, self.windows(1)))
        rows = taps[:, None] + xs.columns(images)[channels.start : channels.stop]
        steps = (grid((images, xs.image))[:, None] + windows).ravel()
        columns = dys.columns(images)[filters.start : filters.stop]
        return Matrix(x, rows.ravel(), steps), Matrix(dy, grid((len(steps), dys.width)), columns)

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
        taps, kept = self.node.window.taps, (self.all_x.all, self.all_dy.all)
        sums = plain(self.block_sums, len(channels) * taps, len(filters), len(filters))
        by_tap = sums._replace(rows=sums.rows.reshape(-1, taps).T.ravel())
        return sums, multiply(
            *self._gradient_sides(*kept, self.plan.batch, channels, filters), by_tap
        )
