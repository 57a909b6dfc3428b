"""Ops that only move values about: concat, select and flatten."""

from functools import partial

import numpy as np

from cnn_cli.backends.cpu.calls import Call, EachImage, Pass, Passes, Slot, Within, call, each_image
from cnn_cli.backends.cpu.layout import grid, pitch_of
from cnn_cli.backends.cpu.products import Matrix, copy_rows, plain, shuffle
from cnn_cli.backends.lowering import Operands
from cnn_cli.graph.graph import Node
from cnn_cli.graph.ops.resampling import Select


def concat(node: Node, operands: Operands) -> Passes:
    (xs, y, dxs, dy), pixels = operands, node.output.shape.pixels

    def copy(source: Slot, read: int, target: Slot, written: int, channels: int) -> EachImage:
        def calls(images: int) -> list[Call]:
            rows, filled = images * pixels, pitch_of(written + channels) - written
            part = plain(Within(source, read), rows, channels, source.floats // pixels)
            return [
                copy_rows(
                    part, plain(Within(target, written), rows, filled, target.floats // pixels)
                )
            ]

        return EachImage(calls)

    forward, backward, first = list[Pass](), list[Pass](), 0
    for tensor, x, dx in zip(node.inputs, xs, dxs, strict=True):
        forward.append(copy(x, 0, y, first, tensor.shape.channels))
        backward += [copy(dy, first, dx, 0, tensor.shape.channels)] if dx else []
        first += tensor.shape.channels
    return forward, backward


def flatten(node: Node, operands: Operands) -> Passes:
    _, _, channels = shape = node.input.shape
    return _pick(operands, 1, grid((channels, 1), (shape.pixels, pitch_of(channels))))


def select(node: Node[Select], operands: Operands) -> Passes:
    return _pick(operands, node.input.shape.pixels, np.array(node.op.channels, np.int64))


def _pick(operands: Operands, pixels: int, places: np.ndarray) -> Passes:
    """Each of the output's `pixels` takes the values at `places` in its part of the input."""
    (x,), y, (dx,), dy = operands
    in_order = grid((len(places), 1))

    def move(
        source: Slot, read: np.ndarray, target: Slot, written: np.ndarray, images: int
    ) -> list[Call]:
        copy = shuffle(
            Matrix(source, grid((images * pixels, source.floats // pixels)), read),
            Matrix(target, grid((images * pixels, target.floats // pixels)), written),
        )
        return [call("zero", target=target, floats=images * target.floats), copy]

    return each_image(
        partial(move, x, places, y, in_order), partial(move, dy, in_order, dx, places)
    )
