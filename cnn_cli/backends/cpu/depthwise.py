"""Convolution with one filter a channel. Taps that fall on padding are left out of its tables."""

from functools import lru_cache
from itertools import product
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.backends.cpu.calls import Call, Private, call
from cnn_cli.backends.cpu.convolution import ConvAlgorithm
from cnn_cli.backends.cpu.layout import aligned_zeros, grid, round_up
from cnn_cli.backends.cpu.products import BIAS_LEAD, Matrix, plain
from cnn_cli.geometry import Axis, Window
from cnn_cli.graph.tensors import Shape


class Depthwise(ConvAlgorithm):
    def arrange(self) -> None:
        taps = self.node.window.taps
        stored = Matrix(self.weights, grid((taps, 1)), grid((self.filters, taps)))
        self.packed = plain(aligned_zeros(taps * self.y_pitch), taps, self.filters, self.y_pitch)
        self.inward.append((stored, self.packed))
        if self.dy:
            self.sums = Private(self.threads, taps * self.y_pitch)
            target = stored._replace(memory=self.gradients)
            self.outward.append((self.packed._replace(memory=self.sums), target))

    def transform(self, thread: int) -> list[Call]:
        return [call("zero", target=self.sums, floats=self.sums.step)] if self.dy else []

    def _tables(self, images: int, backward: bool = False) -> dict[str, Any]:
        x, y = self.node.input.shape, self.node.output.shape
        source, target = (y, x) if backward else (x, y)
        return _tables(self.node.window, source, target, self.y_pitch, images, backward)

    def forward(self, images: int) -> list[Call]:
        arrays = {"x": self.x, "y": self.y, "weights": self.packed.memory}
        return [call("depthwise", **arrays, bias=self.bias[BIAS_LEAD:], **self._tables(images))]

    def conv_backward(self, images: int) -> list[Call]:
        arrays = {"x": self.x_again, "dy": self.dy, "d_weights": self.sums}
        calls = [call("depthwise_back", **arrays, **self._tables(images))]
        if self.dx:
            arrays = {"x": self.dy, "y": self.dx, "weights": self.packed.memory}
            no_bias = aligned_zeros(self.y_pitch)
            calls.append(call("depthwise", **arrays, bias=no_bias, **self._tables(images, True)))
        return calls


class _Run(NamedTuple):
    """Places along an axis that use the same taps. Each reads at its origin plus their offsets."""

    places: np.ndarray
    origins: np.ndarray
    taps: np.ndarray
    offsets: np.ndarray


def _runs(axis: Axis, sources: int, targets: int, backward: bool) -> list[_Run]:
    places, reach = np.arange(targets), np.arange(axis.size) * axis.dilation
    origins, offsets = places * axis.stride - axis.before, reach
    used = np.ones((targets, axis.size), bool)
    if backward:
        # An input gathers from the windows that have a tap on it.
        origins, offsets = (places + axis.before) // axis.stride, -(reach // axis.stride)
        used = (places[:, None] + axis.before - reach) % axis.stride == 0
    read = origins[:, None] + offsets
    alike: dict[tuple[bool, ...], list[int]] = {}
    for place, flags in enumerate((used & (read >= 0) & (read < sources)).tolist()):
        alike.setdefault(tuple(flags), []).append(place)
    return [
        _Run(places[each], origins[each], np.flatnonzero(flags), offsets[list(flags)])
        for flags, each in alike.items()
    ]


@lru_cache(16)
def _tables(
    window: Window, x: Shape, y: Shape, pitch: int, images: int, backward: bool
) -> dict[str, Any]:
    """The kernels' arguments. Going `backward`, x is the gradient that is read."""
    runs = (_runs(*each, backward) for each in zip(window, x, y, strict=False))
    quads, taps, first = [], [], 0

    def offsets(images: int, rows: np.ndarray, columns: np.ndarray, shape: Any) -> np.ndarray:
        lines = np.arange(images)[:, None] * shape[0] + rows
        return (lines[..., None] * shape[1] + columns).ravel() * pitch

    for down, across in product(*runs):
        read = offsets(images, down.origins, across.origins, x)
        written = offsets(images, down.places, across.places, y)
        weights = offsets(1, down.taps, across.taps, window.size)
        taps.append(np.column_stack([offsets(1, down.offsets, across.offsets, x), weights]))
        fours = np.minimum(np.arange(round_up(len(read), 4)), len(read) - 1).reshape(-1, 4)
        run = np.full((len(fours), 2), (first, first := first + len(weights)))
        quads.append(np.hstack([read[fours], written[fours], run]))
    table = np.concatenate(quads)
    # In the output's order, so that the pixels which neighbours share are still in cache.
    table = table[np.argsort(table[:, 4])]
    return {"quads": table, "count": len(table), "taps": np.concatenate(taps), "pitch": pitch}
