"""Layer norm, tokens and attention as passes of kernel calls."""

from collections.abc import Callable, Iterator, Sequence
from itertools import product
from typing import Any

import numpy as np

from cnn_cli.backends.cpu.calls import (
    Call,
    Passes,
    Private,
    Slot,
    Within,
    call,
    each_image,
    scratch,
)
from cnn_cli.backends.cpu.layout import cuts, grid, pitch_of
from cnn_cli.backends.cpu.products import (
    Matrix,
    copy_rows,
    multiply,
    packed,
    packed_floats,
    panel_floats,
    plain,
    shared_shuffle,
    shuffle,
)
from cnn_cli.backends.lowering import Operands
from cnn_cli.backends.plan import Plan
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops.attention import DotProductAttention
from cnn_cli.graph.ops.normalization import LayerNorm
from cnn_cli.graph.tensors import Parameter

_MOST_QUERIES = 512
"""Queries are taken this many at a time, so that memory does not grow as the tokens squared."""


class StoredLayers:
    """Layers that read their parameters where they are stored. Each thread sums their gradients."""

    def __init__(self, plan: Plan, threads: int) -> None:
        self._plan, self._threads = plan, threads
        self._sums: list[tuple[Private, np.ndarray]] = []

    def prepare(self, thread: int) -> list[Call]:
        return [call("zero", target=sums, floats=sums.step) for sums, _ in self._sums]

    def collect(self, thread: int) -> list[Call]:
        pairs = ([plain(it, pair[1].size, 1, 1) for it in pair] for pair in self._sums)
        return [shared_shuffle(sums, total, self._threads, thread) for sums, total in pairs]

    def arrays(
        self, parameters: Sequence[Parameter]
    ) -> Iterator[tuple[np.ndarray, Private | None]]:
        """Each parameter's values, and the sums for its gradient."""
        store, training = self._plan.store, self._plan.training
        for parameter in parameters:
            sums = None
            if training:
                sums = Private(self._threads, parameter.size)
                self._sums.append((sums, store.view(parameter, training.gradients)))
            yield store.view(parameter), sums

    def layer_norm(self, node: Node[LayerNorm], operands: Operands) -> Passes:
        (x,), y, (dx,), dy = operands
        (gain, d_gain), (bias, d_bias) = self.arrays(node.parameters)
        _, _, channels = shape = node.input.shape
        common = {"x": x, "gain": gain, "channels": channels, "pitch": pitch_of(channels)}

        def run(kernel: str, **arrays: Any) -> Callable[[int], list[Call]]:
            arguments = common | arrays | {"eps": float(node.op.eps)}
            return lambda images: [call(kernel, pixels=images * shape.pixels, **arguments)]

        return each_image(
            run("layer_norm", bias=bias, y=y),
            run("layer_norm_back", dy=dy, dx=dx or Slot(y.floats), d_gain=d_gain, d_bias=d_bias),
        )

    def tokens(self, node: Node, operands: Operands) -> Passes:
        (x,), y, (dx,), dy = operands
        (first, d_first), (positions, d_positions) = self.arrays(node.parameters)
        _, count, channels = node.output.shape
        pitch, columns = pitch_of(channels), grid((channels, 1))

        def rows(memory: Any, images: int, count: int, start: int = 0) -> Matrix:
            """Those rows of each image. A parameter has the same ones for them all."""
            image, row = (memory.floats, pitch) if isinstance(memory, Slot) else (0, channels)
            return Matrix(memory, grid((images, image), (count, row)) + start * row, columns)

        def forward(n: int) -> list[Call]:
            return [
                call("zero", target=y, floats=n * y.floats),
                shuffle(rows(first, n, 1), rows(y, n, 1)),
                shuffle(rows(x, n, count - 1), rows(y, n, count - 1, 1)),
                shuffle(rows(positions, n, count), rows(y, n, count), accumulate=True),
            ]

        def backward(n: int) -> list[Call]:
            calls = [
                shuffle(rows(dy, n, 1), rows(d_first, n, 1), accumulate=True),
                shuffle(rows(dy, n, count), rows(d_positions, n, count), accumulate=True),
            ]
            if dx:
                calls.append(call("zero", target=dx, floats=n * dx.floats))
                calls.append(shuffle(rows(dy, n, count - 1, 1), rows(dx, n, count - 1)))
            return calls

        return each_image(forward, backward)


def attention(node: Node[DotProductAttention], operands: Operands) -> Passes:
    heads = _Attention(node, operands)
    return each_image(heads.forward, heads.backward)


class _Attention:
    """Scores have a row for each key and a column for each query, so softmax needs no sums across
    a vector. The backward pass works them out again.
    """

    def __init__(self, node: Node[DotProductAttention], operands: Operands) -> None:
        (self.x,), self.y, (self.dx,), self.dy = operands
        self.tokens, self.channels = node.output.shape.pixels, node.output.shape.channels
        self.depth = self.channels // node.op.heads
        self.blocks = cuts(range(self.tokens), -(-self.tokens // _MOST_QUERIES))
        self.wide, deep = pitch_of(max(map(len, self.blocks))), pitch_of(self.depth)
        scores = packed_floats(self.tokens, self.wide)
        right = max(packed_floats(self.depth, self.wide), self.tokens * deep)
        self.right, self.mixed, *areas = scratch(right, self.tokens * deep, scores, scores)
        self.shares, self.d_scores = (packed(area, self.tokens, self.wide) for area in areas)
        panel = panel_floats(self.wide)
        self.softmax = {
            "scale": self.depth**-0.5,
            "panels": -(-self.wide // panel),
            "rows": self.tokens,
            "pitch": panel,
        }

    def _heads(self, slot: Slot, images: int, part: int = 0) -> Iterator[Matrix]:
        """Each image's heads, a row a token. Queries, keys and values are parts 0, 1 and 2."""
        rows, columns = grid((self.tokens, slot.floats // self.tokens)), grid((self.depth, 1))
        for image, first in product(range(images), range(0, self.channels, self.depth)):
            start = image * slot.floats + part * self.channels + first
            yield Matrix(Within(slot, start), rows, columns)

    def _parts(self, slot: Slot, images: int) -> Iterator[tuple[Matrix, ...]]:
        return zip(*(self._heads(slot, images, part) for part in range(3)), strict=True)

    def _compare(self, keys: Matrix, queries: Matrix, scores: Matrix) -> list[Call]:
        """scores = keys @ queries.T"""
        filled = queries._replace(rows=np.resize(queries.rows, self.wide))
        right = packed(self.right, self.depth, self.wide)
        return [shuffle(filled, right.transposed), *multiply(keys, right, scores)]

    def _attend(self, keys: Matrix, queries: Matrix) -> list[Call]:
        softmax = call("softmax", x=self.shares.memory, **self.softmax)
        return [*self._compare(keys, queries, self.shares), softmax]

    def _mix(self, weights: Matrix, values: Matrix, y: Matrix, adding: bool = False) -> list[Call]:
        """y (+)= weights @ values, by way of copies whose rows are whole vectors."""
        deep, count = pitch_of(self.depth), len(values.rows)
        weights = Matrix(weights.memory, weights.rows[: len(y.rows)], weights.columns[:count])
        right, mixed = (
            plain(self.right, count, deep, deep),
            plain(self.mixed, len(y.rows), deep, deep),
        )
        return [
            copy_rows(values, right),
            *multiply(weights, right, mixed),
            copy_rows(mixed, y, adding),
        ]

    def _clear(self, slot: Slot, parts: int, images: int) -> list[Call]:
        has_spare_lanes = slot.floats > parts * self.channels * self.tokens
        return [call("zero", target=slot, floats=images * slot.floats)] * has_spare_lanes

    def forward(self, images: int) -> list[Call]:
        calls = self._clear(self.y, 1, images)
        heads = zip(self._parts(self.x, images), self._heads(self.y, images), strict=True)
        for ((queries, keys, values), y), block in product(heads, self.blocks):
            calls += self._attend(keys, queries.part(block))
            calls += self._mix(self.shares.transposed, values, y.part(block))
        return calls

    def backward(self, images: int) -> list[Call]:
        calls, shares, d_scores = self._clear(self.dx, 3, images), self.shares, self.d_scores
        parts = self._parts(self.x, images), self._parts(self.dx, images)
        heads = zip(*parts, self._heads(self.dy, images), strict=True)
        for (x, dx, dy), block in product(heads, self.blocks):
            (queries, keys, values), (d_queries, d_keys, d_values) = x, dx
            calls += self._attend(keys, queries.part(block))
            calls += self._compare(values, dy.part(block), d_scores)
            calls.append(call("softmax_back", y=shares.memory, dy=d_scores.memory, **self.softmax))
            calls += self._mix(d_scores.transposed, keys, d_queries.part(block))
            calls += self._mix(d_scores, queries.part(block), d_keys, block.start > 0)
            calls += self._mix(shares, dy.part(block), d_values, block.start > 0)
        return calls
