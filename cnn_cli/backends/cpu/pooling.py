"""Pooling and resampling, which make each output pixel from a list of input pixels."""

from typing import Any

import numpy as np

from cnn_cli.backends.cpu.calls import Call, Passes, Slot, call, each_image
from cnn_cli.backends.cpu.layout import pitch_of
from cnn_cli.backends.cpu.products import multiply, plain
from cnn_cli.backends.lowering import Operands, mixture_table
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops.pooling import AvgPool
from cnn_cli.graph.ops.resampling import Resample


class PoolCalls:
    """Each output pixel is its window's maximum, or its mixture if the op has weights for that."""

    def __init__(self, node: Node) -> None:
        x, y, op = node.input.shape, node.output.shape, node.op
        if isinstance(op, Resample):
            (rows, down), (columns, across) = map(mixture_table, op.mixtures(x))
            shares = down[:, None, :, None] * across[None, :, None, :]
        else:
            rows, columns = (
                np.arange(count)[:, None] * axis.stride - axis.before + np.arange(axis.size)
                for axis, count in zip(node.window, y.extent, strict=True)
            )
            shares = np.array(op.shares(x.extent) if isinstance(op, AvgPool) else 1)[
                ..., None, None
            ]
        rows, columns = rows[:, None, :, None], columns[None, :, None, :]
        inside = (rows >= 0) & (rows < x.height) & (columns >= 0) & (columns < x.width)
        members = (rows * x.width + columns)[inside]
        self._tables = {
            "starts": np.concatenate([[0], inside.sum(axis=(2, 3)).cumsum()]),
            "members": members,
            "windows": y.pixels,
            "pixels": x.pixels,
            "pitch": pitch_of(x.channels),
        }
        self._floats = x.pixels * pitch_of(x.channels)
        self._adding = bool((np.bincount(members, minlength=x.pixels) != 1).any())
        self._maximum = not isinstance(op, AvgPool | Resample)
        self._routes = (
            Slot(y.pixels * pitch_of(y.channels))
            if self._maximum
            else np.broadcast_to(shares, inside.shape)[inside].astype(np.float32)
        )

    def maximum(self, x: Slot, signs: Any, y: Slot, images: int) -> list[Call]:
        arrays = {"x": x, "signs": signs, "y": y, "winners": self._routes}
        return [call("max_pool", images=images, **arrays, **self._tables)]

    def mix(self, x: Slot, y: Slot, images: int) -> list[Call]:
        members, pitch = self._tables["members"], self._tables["pitch"]
        if self._tables["windows"] == 1 and len(members) == self._tables["pixels"]:
            # A global pool is a product with one row, whose columns a team of threads can divide.
            shares, each = plain(self._routes, 1, len(members), 0), (0, x.floats, y.floats)
            sides = plain(x, len(members), pitch, pitch), plain(y, 1, pitch, 0)
            return multiply(shares, *sides, repeats=np.outer(range(images), each))
        return [call("mix_pixels", x=x, shares=self._routes, y=y, images=images, **self._tables)]

    def back(self, dy: Any, dx: Any, images: int) -> list[Call]:
        scatter = call(
            "pool_back",
            dy=dy,
            routes=self._routes,
            maximum=self._maximum,
            dx=dx,
            accumulate=self._adding,
            images=images,
            **self._tables,
        )
        return [call("zero", target=dx, floats=images * self._floats)] * self._adding + [scatter]


def mix_pixels(node: Node[AvgPool | Resample], operands: Operands) -> Passes:
    (x,), y, (dx,), dy = operands
    pooling = PoolCalls(node)
    return each_image(lambda n: pooling.mix(x, y, n), lambda n: pooling.back(dy, dx, n))
