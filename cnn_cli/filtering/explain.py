"""A stage worked by hand: the padded input, then the first windows."""

from collections.abc import Iterator
from itertools import islice
from math import prod

import numpy as np

from cnn_cli.filtering.chains import Stage
from cnn_cli.filtering.convolution import ACTIVATIONS, Convolution
from cnn_cli.filtering.kernels import Kernel
from cnn_cli.filtering.pooling import Pooling
from cnn_cli.filtering.strips import Frame, Padded
from cnn_cli.formats.text import aligned
from cnn_cli.geometry import by

MOST_SIDE, MOST_CHANNELS, MOST_TERMS = 12, 4, 49
# Every result is worked if there are this few; otherwise only the first ones.
ALL_RESULTS, FIRST_RESULTS = 36, 4


def explain(stage: Stage, frame: Frame, result: Frame) -> Iterator[str]:
    if isinstance(stage, Convolution):
        kernel, frame, padded = stage.prepare(frame)
        inputs = _shown(padded, frame)
    else:
        blank = np.full(frame.values.shape[2], np.nan)
        padded = Padded(frame.values, stage.window(frame.extent), blank)
        inputs = _shown(
            padded, frame, Padded(np.ones((*frame.extent, 1)), padded.window, blank[:1])
        )
    window = padded.window
    top, bottom, left, right = window.padding
    margins = f", padded by {top} above, {bottom} below, {left} left, {right} right"
    yield f"input {by(frame.shape)}{margins if any(window.padding) else ''}:"
    yield from inputs
    if isinstance(stage, Convolution):
        for index, weights in enumerate(kernel.weights[:MOST_CHANNELS], 1):
            part = "filter" if kernel.kind == "layer" else "part"
            yield f"kernel {kernel.name}{f', {part} {index}' * (len(kernel.weights) > 1)}:"
            yield from _grids(_cells(weights.transpose(1, 2, 0)), weights.shape[1:], len(weights))
    yield f"{by(window.size)} windows, stride {by(window.stride)}, give {by(result.shape)}:"
    if frame.has_alpha:
        yield "  (where pixels are transparent they count for less, which these sums leave out)"
    count = prod(result.shape)
    shown = count if count <= ALL_RESULTS else FIRST_RESULTS
    for y, x, channel in islice(np.ndindex(result.shape), shown):
        place = f"  [{y},{x}{f',{channel}' * (result.colour_count > 1)}] "
        if isinstance(stage, Convolution):
            yield place + _products(stage, kernel, _patch(padded, y, x), channel)
        else:
            yield place + _pooled(stage, frame, (y, x, channel), result)
    if count > shown:
        yield f"  ... and {count - shown:,} more"


def _number(value: float) -> str:
    return f"{value + 0.0:.6g}"


def _cells(values: np.ndarray) -> list[list[list[str]]]:
    """The top left of the first few channels of HxWxC, as text."""
    corner = values[:MOST_SIDE, :MOST_SIDE, :MOST_CHANNELS].transpose(2, 0, 1)
    return [[list(map(_number, row)) for row in plane] for plane in corner.tolist()]


def _shown(padded: Padded, frame: Frame, inside: Padded | None = None) -> Iterator[str]:
    """The padded input; `inside` is NaN where padding holds no value and is drawn as a dot."""
    channels, corner = frame.colour_count, slice(0, MOST_SIDE)
    planes = _cells(padded.block(corner, corner)[..., :channels])
    if inside:
        for y, x in np.argwhere(np.isnan(inside.block(corner, corner)[..., 0])):
            for plane in planes:
                plane[y][x] = "."
    return _grids(planes, padded.shape[:2], channels)


def _grids(planes: list[list[list[str]]], extent: tuple[int, ...], channels: int) -> Iterator[str]:
    for index, plane in enumerate(planes, 1):
        if channels > 1:
            yield f"  channel {index} of {channels}"
        yield from (f"  {line}{' ...' * (extent[1] > MOST_SIDE)}" for line in aligned(plane))
        if extent[0] > MOST_SIDE:
            yield "  ..."


def _patch(padded: Padded, y: int, x: int) -> np.ndarray:
    """The values under one window's taps."""
    down, across = padded.window
    top, left = y * down.stride, x * across.stride
    block = padded.block(slice(top, top + down.span), slice(left, left + across.span))
    return block[:: down.dilation, :: across.dilation]


def _sum(values: np.ndarray, weights: np.ndarray) -> tuple[str, float]:
    def factor(value: float) -> str:
        return f"({_number(value)})" if value < 0 else _number(value)

    pairs = islice(zip(values.flat, weights.flat, strict=True), MOST_TERMS)
    terms = [f"{factor(value)}*{factor(weight)}" for value, weight in pairs]
    total = float(values[weights != 0] @ weights[weights != 0])
    return f"{' + '.join(terms + ['...'] * (values.size > MOST_TERMS))} = {_number(total)}", total


def _products(stage: Convolution, kernel: Kernel, patch: np.ndarray, channel: int) -> str:
    if kernel.kind == "layer":
        sums = [_sum(patch.transpose(2, 0, 1), kernel.weights[channel])]
    else:
        sums = [_sum(patch[..., channel], part[0]) for part in kernel.weights]
    steps, value = [line for line, _ in sums], sums[0][1]
    if kernel.kind == "magnitude":
        value = float(np.hypot(value, sums[1][1]))
        steps.append(f"magnitude {_number(value)}")
    bias = kernel.bias[channel % len(kernel.bias)]
    if stage.scale != 1:
        steps.append(f"times {_number(stage.scale)} = {_number(value * stage.scale)}")
    value = value * stage.scale + bias
    if bias:
        steps.append(f"plus bias {_number(bias)} = {_number(value)}")
    if stage.activation:
        value = ACTIVATIONS[stage.activation](np, value)
        steps.append(f"{stage.activation} = {_number(value)}")
    return "; ".join(steps)


def _pooled(stage: Pooling, frame: Frame, place: tuple[int, int, int], result: Frame) -> str:
    starts = [
        (index * axis.stride - axis.before, axis.size)
        for index, axis in zip(place, stage.window(frame.extent), strict=False)
    ]
    rows, columns = (slice(max(start, 0), start + size) for start, size in starts)
    values = frame.values[rows, columns, place[2]]
    terms = [*map(_number, values.flat[:MOST_TERMS]), *["..."] * (values.size > MOST_TERMS)]
    return f"{stage.mode}({', '.join(terms)}) = {_number(result.values[place])}"
