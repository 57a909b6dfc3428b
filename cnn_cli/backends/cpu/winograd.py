"""Convolution by Winograd's algorithm, which needs a quarter of a 3x3 filter's multiplications.

Forward: V = input(x), M = V U at each of a tile's points, y = output(M), where U = filter(weights).
Backward is the transpose of each step, so dM serves both gradients: dU = V' dM and dV = dM U'.
"""

from collections.abc import Iterator
from functools import partial
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import RESUME, Call, Private, Shared, call, scratch
from cnn_cli.backends.cpu.convolution import ConvAlgorithm, PaddedMap
from cnn_cli.backends.cpu.layout import LINE, aligned_zeros, cuts, grid, pitch_of, share, staggered
from cnn_cli.backends.cpu.machine import host
from cnn_cli.backends.cpu.products import Matrix, multiply, packed, packed_floats, plain
from cnn_cli.backends.cpu.winograd_matrices import SPANS, UNIT_POINT
from cnn_cli.graph.graph import Node

# In vector multiply-adds, for each point: transforming a vector of a tile, and one of weights.
_TILE_COST = 9
_WEIGHT_COST = 7


def pays(node: Node, images: int) -> bool:
    """Whether Winograd's algorithm applies, and is cheaper when its weights serve `images`."""
    size = node.window.rows.size
    if node.op.groups > 1 or node.window.size != (size, size) or node.window.stride != (1, 1):
        return False
    if size not in SPANS:
        return False
    channels = node.input.shape.channels
    into, out = (
        pitch_of(tensor.shape.channels) // host().lanes for tensor in (node.input, node.output)
    )
    down, across = _origins(node)
    tile = channels * out + _TILE_COST * (into + out)
    cost = SPANS[size] ** 2 * (
        len(down) * len(across) * tile + _WEIGHT_COST * channels * out / images
    )
    return cost < node.output.shape.pixels * node.window.taps * channels * out


def _origins(node: Node) -> list[np.ndarray]:
    """Where tiles start along each axis. With dilation, tiles interleave."""
    side = SPANS[node.window.rows.size] - node.window.rows.size + 1
    return [
        grid((-(-length // (side * gap)), side * gap), (gap, 1))
        for length, gap in zip(node.output.shape.extent, node.window.dilation, strict=True)
    ]


class _Squares(NamedTuple):
    """Squares of vectors that start at `starts` in `memory`."""

    memory: Any
    starts: np.ndarray
    down: int
    across: int


def _transform(name: str, source: _Squares, target: _Squares, pitch: int) -> Call:
    arguments = {
        f"{side}{part}": value
        for side, squares in (("source", source), ("target", target))
        for part, value in zip(("", "_tiles", "_down", "_across"), squares, strict=True)
    }
    return call(f"winograd_{name}", tiles=len(source.starts), pitch=pitch, **arguments)


class _Planes(NamedTuple):
    """A matrix for each point of a tile, `step` floats apart."""

    matrix: Matrix
    step: int
    span: int

    @property
    def squares(self) -> _Squares:
        return _Squares(self.matrix.memory, self.matrix.rows, self.span * self.step, self.step)

    def at(self, memory: Any) -> "_Planes":
        return self._replace(matrix=self.matrix._replace(memory=memory))

    def first(self, columns: int) -> Matrix:
        return self.matrix._replace(columns=self.matrix.columns[:columns])


class _Filters(NamedTuple):
    """Packed weights, or their gradients: a plane for each tap, and one for each point."""

    taps: Any
    points: _Planes


class Winograd(ConvAlgorithm):
    def arrange(self) -> None:
        node = self.node
        self.size = node.window.rows.size
        self.span = SPANS[self.size]
        self.origins = _origins(node)
        side = self.span - self.size + 1
        height, width = (len(starts) * side for starts in self.origins)
        outer = node.window.rows.reach(height), node.window.columns.reach(width)
        origin = node.window.rows.before, node.window.columns.before
        self.x_frame = PaddedMap(node.input.shape.extent, outer, origin, self.x_pitch)
        self.y_frame = PaddedMap(node.output.shape.extent, (height, width), (0, 0), self.y_pitch)
        self.tiles = len(self.origins[0]) * len(self.origins[1])
        # Weights too large for the cache have to serve more tiles each time that they are read.
        self.block = 32 if self.channels * self.filters <= 64 * 64 else 64
        self.fewest = -(-self.block // self.tiles)

        taps = node.window.taps
        inner = grid((self.channels * taps, 1))
        outer_rows = grid((self.filters, self.channels * taps))
        self.u = self._filters(self.channels, self.y_pitch, aligned_zeros)
        matrix, step, _ = self.u.points
        rows = (matrix.rows[:, None] + grid((taps, step))).ravel()
        by_filter = Matrix(self.u.taps, rows, matrix.columns[: self.filters])
        self.inward.append((Matrix(self.weights, inner, outer_rows), by_filter))
        self.defer(self.tiles * (self.x_pitch + self.y_pitch), self.channels * self.y_pitch)
        if self.deferred:
            self._keep_inputs_over_weights()
            self.du = self._filters(
                self.block_channels, self.block_width, partial(Private, self.threads)
            )
        elif self.dy:
            self.du = self._filters(self.channels, self.y_pitch, partial(Private, self.threads))
            target = Matrix(self.gradients, inner, outer_rows)
            self.outward.append((by_filter._replace(memory=self.du.taps), target))
        if self.dx:
            self.ut = self._filters(self.filters, self.x_pitch, aligned_zeros)
            matrix, step, _ = self.ut.points
            columns = (matrix.columns[: self.channels, None] + grid((taps, step))).ravel()
            target = Matrix(self.ut.taps, matrix.rows, columns)
            self.inward.append((Matrix(self.weights, outer_rows, inner), target))

    def _filters(self, rows: int, columns: int, allocate: Any) -> _Filters:
        step = staggered(packed_floats(rows, columns))
        points = _Planes(packed(allocate(self.span**2 * step), rows, columns), step, self.span)
        return _Filters(allocate(self.node.window.taps * step), points)

    def _sides(self, filters: _Filters, start: int) -> tuple[_Squares, _Squares]:
        step, starts = filters.points.step, np.array([start], np.int64)
        taps = _Squares(filters.taps, starts, self.size * step, step)
        return taps, filters.points.squares._replace(starts=starts)

    def transform(self, thread: int) -> list[Call]:
        calls = []
        for filters in [self.u, self.ut] if self.dx else [self.u]:
            lines = share(filters.points.step // LINE, self.threads, thread)
            taps, points = self._sides(filters, lines.start * LINE)
            calls.append(_transform(f"filter_{self.size}", taps, points, len(lines) * LINE))
        return calls

    def finish(self, thread: int) -> list[Call]:
        return [] if self.deferred else [self._to_taps(self.du.points.step)]

    def _to_taps(self, floats: int) -> Call:
        taps, points = self._sides(self.du, 0)
        return _transform(f"filter_{self.size}_back", points, taps, floats)

    def _keep_inputs_over_weights(self) -> None:
        """U is made afresh for each step, and is idle once every thread has gone forward."""
        tiles, points = self.plan.batch * self.tiles, self.span**2
        v, m = (self._plane(None, tiles, pitch) for pitch in (self.x_pitch, self.y_pitch))
        memory = aligned_zeros(points * max(v.step + m.step, self.u.points.step))
        self.all_v, self.all_m = v.at(memory), m.at(memory[points * v.step :])
        self.u = self.u._replace(points=self.u.points.at(memory))
        self.overwrites_weights = True

    def _kept(self, planes: _Planes, block: range) -> _Planes:
        """The rows of the batch's `planes` for this block of the tiles in hand."""
        memory, rows, columns = planes.matrix
        shared = Shared(memory, self.tiles * _row_step(len(columns)))
        return planes._replace(matrix=Matrix(shared, rows[block.start : block.stop], columns))

    def block_gradient(self, channels: range, filters: range) -> tuple[Matrix, list[Call]]:
        v, m, du = self.all_v, self.all_m, self.du.points
        rows, columns = du.matrix.rows[: len(channels)], du.matrix.columns[: len(filters)]
        calls = multiply(
            Matrix(v.matrix.memory, np.array(channels), v.matrix.rows),
            m.matrix._replace(columns=np.array(filters)),
            Matrix(du.matrix.memory, rows, columns),
            repeats=_each_point(v, m, du),
        )
        by_tap = (rows[:, None] + grid((self.node.window.taps, du.step))).ravel()
        return Matrix(self.du.taps, by_tap, columns), [
            *calls,
            self._to_taps(len(rows) * self.block_width),
        ]

    def _tiles(self, frame: PaddedMap, memory: Any, images: int, block: range) -> _Squares:
        down, across = self.origins
        starts = (
            grid((images, frame.image))[:, None, None]
            + down[:, None] * frame.row
            + across * frame.pitch
        )
        gap_down, gap_across = self.node.window.dilation
        starts = starts.ravel()[block.start : block.stop]
        return _Squares(memory, starts, gap_down * frame.row, gap_across * frame.pitch)

    def _areas(self, images: int, frames: list[PaddedMap]) -> list[Any]:
        most = max(len(block) for block in self._cuts(images))
        planes = [
            self.span**2 * self._plane(None, most, pitch).step
            for pitch in (self.x_pitch, self.y_pitch)
        ]
        return scratch(*planes, *(frame.floats(images) for frame in frames))

    def _cuts(self, images: int) -> list[range]:
        return cuts(range(images * self.tiles), max(images * self.tiles // self.block, 1))

    def _blocks(self, images: int, v: Any, m: Any) -> Iterator[tuple[range, _Planes, _Planes]]:
        for block in self._cuts(images):
            yield (
                block,
                self._plane(v, len(block), self.x_pitch),
                self._plane(m, len(block), self.y_pitch),
            )

    def forward(self, images: int) -> list[Call]:
        *planes, x_area, y_area = self._areas(images, [self.x_frame, self.y_frame])
        x, calls = self.x_frame.enter(self.x, x_area, images)
        y, crop = self.y_frame.leave(y_area, self.y, images)
        u = self.u.points
        for block, v, m in self._blocks(images, *planes):
            inputs = self._tiles(self.x_frame, x, images, block)
            outputs = self._tiles(self.y_frame, y, images, block)
            calls.append(_transform(f"input_{self.span}", inputs, v.squares, self.x_pitch))
            calls += multiply(
                v.first(self.channels),
                u.matrix,
                m.matrix,
                repeats=_each_point(v, u, m),
                bias=self.bias,
                biased_repeat=UNIT_POINT * self.span + UNIT_POINT,
            )
            calls.append(_transform(f"output_{self.size}", m.squares, outputs, self.y_pitch))
        return calls + crop

    def conv_backward(self, images: int) -> list[Call]:
        frames = [self.x_frame, self.y_frame, self.x_frame]
        *planes, x_area, dy_area, dx_area = self._areas(images, frames)
        x, calls = self.x_frame.enter(self.x_again, x_area, images)
        dy, pad = self.y_frame.enter(self.dy, dy_area, images)
        calls += pad
        crop: list[Call] = []
        if self.dx:
            dx, crop = self.x_frame.leave(dx_area, self.dx, images)
            calls.append(call("zero", target=dx, floats=images * self.x_frame.image))
        for block, v, m in self._blocks(images, *planes):
            inputs = self._tiles(self.x_frame, x, images, block)
            outputs = self._tiles(self.y_frame, dy, images, block)
            dv = v
            if self.deferred:
                v, m = self._kept(self.all_v, block), self._kept(self.all_m, block)
            calls.append(_transform(f"input_{self.span}", inputs, v.squares, self.x_pitch))
            calls.append(_transform(f"output_{self.size}_back", outputs, m.squares, self.y_pitch))
            if not self.deferred:
                (memory, tiles, channels), du = v.first(self.channels), self.du.points
                calls += multiply(
                    Matrix(memory, channels, tiles),
                    m.matrix,
                    du.matrix,
                    repeats=_each_point(v, m, du),
                    accumulate=True if block.start else RESUME,
                )
            if self.dx:
                ut, targets = self.ut.points, inputs._replace(memory=dx)
                each = _each_point(m, ut, dv)
                calls += multiply(m.first(self.filters), ut.matrix, dv.matrix, repeats=each)
                calls.append(
                    _transform(f"input_{self.span}_back", dv.squares, targets, self.x_pitch)
                )
        return calls + crop

    def _plane(self, memory: Any, tiles: int, pitch: int) -> _Planes:
        row = _row_step(pitch)
        return _Planes(plain(memory, tiles, pitch, row), staggered(tiles * row), self.span)


def _row_step(pitch: int) -> int:
    return staggered(pitch) if pitch > 64 else pitch


def _each_point(*operands: _Planes) -> np.ndarray:
    return np.outer(np.arange(operands[0].span ** 2), [planes.step for planes in operands])
