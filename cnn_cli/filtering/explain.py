"""The text of --explain: a stage's padded input, then the arithmetic of its first windows."""

from collections.abc import Iterator
from itertools import islice, product
from math import prod

import numpy as np

from cnn_cli.filtering.chains import Stage
from cnn_cli.filtering.convolution import ACTIVATIONS, CANCELLED, Convolution
from cnn_cli.filtering.kernels.parsing import Kernel
from cnn_cli.filtering.pooling import Pooling
from cnn_cli.filtering.strips import Frame, PaddedFrame
from cnn_cli.geometry import Axis, Window, format_shape, side
from cnn_cli.io.matrices.text import aligned

MOST_SIDE, MOST_CHANNELS, MOST_TERMS = 12, 4, 49
# Every result is shown if there are this few; otherwise only the first ones.
ALL_RESULTS, FIRST_RESULTS = 64, 4


def explain(stage: Stage, frame: Frame, result: Frame) -> Iterator[str]:
    if isinstance(stage, Convolution):
        kernel, frame, padded = stage.prepare(frame)
        yield from _input(padded, frame)
        yield from _weights(stage, kernel)
    else:
        blank = np.full(frame.values.shape[2], np.nan)
        padded = PaddedFrame(frame.values, stage.window(frame.extent), blank)
        yield from _input(padded, frame, dotted=True)
    window = padded.window
    dilation = f" and dilation {side(window.dilation)}" * (window.span != window.size)
    stride = f"stride {side(window.stride)}{dilation}"
    size = format_shape(window.size)
    yield f"a {size} window with {stride} gives {_size(result)}, by [row,column]:"
    if frame.has_alpha:
        yield "  (where pixels are transparent they count for less, which these sums leave out)"
    count = prod(result.shape)
    shown = count if count <= ALL_RESULTS else FIRST_RESULTS
    for y, x, channel in islice(np.ndindex(result.shape), shown):
        if isinstance(stage, Convolution):
            line, *details = _products(stage, kernel, _patch(padded, y, x), channel)
            plane = "filter" if kernel.kind == "layer" else "channel"
        else:
            line, details, plane = _pooled(stage, frame, (y, x, channel), result), [], "channel"
        yield f"  [{y},{x}] {f'{plane} {channel + 1}: ' * (result.colour_count > 1)}{line}"
        yield from (f"    {detail}" for detail in details)
    if count > shown:
        yield f"  ... and {count - shown:,} more"
    yield from (f"unread: {finding}" for finding in window.unread(frame.extent))


def _size(frame: Frame) -> str:
    return format_shape(frame.shape if frame.colour_count > 1 else frame.extent)


def _number(value: float) -> str:
    return f"{value + 0.0:.6g}"


def _factor(value: float) -> str:
    return f"({_number(value)})" if value < 0 else _number(value)


def _first(terms: Iterator[str], count: int) -> list[str]:
    return [*islice(terms, MOST_TERMS), *["..."] * (count > MOST_TERMS)]


def _cells(values: np.ndarray) -> list[list[list[str]]]:
    """The top left of the first few channels of HxWxC, as text."""
    corner = values[:MOST_SIDE, :MOST_SIDE, :MOST_CHANNELS].transpose(2, 0, 1)
    return [[list(map(_number, row)) for row in plane] for plane in corner.tolist()]


def _input(padded: PaddedFrame, frame: Frame, dotted: bool = False) -> Iterator[str]:
    """The padded input, including cells that no window reads. `dotted` shows padding as dots."""
    top, bottom, left, right = padding = padded.window.padding
    margins = f", padded by {top} above, {bottom} below, {left} left, {right} right"
    yield f"input {_size(frame)}{margins if any(padding) else ''}:"
    overhangs = np.subtract(padded.shape[:2], frame.extent) - (top, left)
    every_cell = Window(
        *(
            Axis(1, before=axis.before, after=max(axis.after, int(overhang)))
            for axis, overhang in zip(padded.window, overhangs, strict=True)
        )
    )
    whole, corner = PaddedFrame(padded.values, every_cell, padded.border), slice(0, MOST_SIDE)
    planes = _cells(whole.block(corner, corner)[..., : frame.colour_count])
    if dotted:
        for plane, (y, x) in product(planes, np.ndindex(len(planes[0]), len(planes[0][0]))):
            if not (0 <= y - top < frame.extent[0] and 0 <= x - left < frame.extent[1]):
                plane[y][x] = "."
    yield from _grids(planes, whole.shape[:2], frame.colour_count)


def _weights(stage: Convolution, kernel: Kernel) -> Iterator[str]:
    title = "kernel" if kernel.name == "custom" else f"kernel {kernel.name}"
    title += ", flipped" * stage.flip + ", normalized" * stage.normalize
    part, count = "filter" if kernel.kind == "layer" else "part", len(kernel.weights)
    for index, weights in enumerate(kernel.weights[:MOST_CHANNELS], 1):
        yield f"{title}{f', {part} {index} of {count}' * (count > 1)}:"
        yield from _grids(_cells(weights.transpose(1, 2, 0)), weights.shape[1:], len(weights))


def _grids(planes: list[list[list[str]]], extent: tuple[int, ...], channels: int) -> Iterator[str]:
    for index, plane in enumerate(planes, 1):
        if channels > 1:
            yield f"  channel {index} of {channels}"
        yield from (f"  {line}{' ...' * (extent[1] > MOST_SIDE)}" for line in aligned(plane))
        if extent[0] > MOST_SIDE:
            yield "  ..."


def _patch(padded: PaddedFrame, y: int, x: int) -> np.ndarray:
    """The values under one window's taps."""
    down, across = padded.window
    top, left = y * down.stride, x * across.stride
    block = padded.block(slice(top, top + down.span), slice(left, left + across.span))
    return block[:: down.dilation, :: across.dilation]


def _sum(values: np.ndarray, weights: np.ndarray) -> tuple[str, float]:
    pairs = zip(values.flat, weights.flat, strict=True)
    terms = _first((f"{_factor(value)}*{_factor(weight)}" for value, weight in pairs), values.size)
    total = _total(values[weights != 0] * weights[weights != 0])
    return f"{' + '.join(terms)} = {_number(total)}", total


def _total(terms: np.ndarray) -> float:
    """Their sum as it is on paper, where 0.1 + 0.2 - 0.3 is 0."""
    total = float(terms.sum())
    return 0.0 if abs(total) < CANCELLED * abs(terms).sum() else total


def _products(stage: Convolution, kernel: Kernel, patch: np.ndarray, channel: int) -> list[str]:
    """A line of arithmetic for one result, then one for each partial sum if there are several."""
    if kernel.kind == "layer":
        sums = list(map(_sum, patch.transpose(2, 0, 1), kernel.weights[channel]))
    else:
        sums = [_sum(patch[..., channel], part[0]) for part in kernel.weights]
    totals = np.array([total for _, total in sums])
    if kernel.kind == "magnitude":
        value, part = float(np.hypot(*totals)), "part"
        steps = [f"sqrt({' + '.join(f'{_factor(t)}^2' for t in totals)}) = {_number(value)}"]
    elif len(sums) > 1:
        value, part = _total(totals), "channel"
        steps = [f"{' + '.join(_first(map(_factor, totals), len(totals)))} = {_number(value)}"]
    else:
        (line, value), part = sums.pop(), ""
        steps = [line]
    bias = kernel.bias[channel % len(kernel.bias)]
    if stage.scale != 1:
        steps.append(f"times {_number(stage.scale)} = {_number(value * stage.scale)}")
    value = value * stage.scale + bias
    if bias:
        steps.append(f"plus bias {_number(bias)} = {_number(value)}")
    if stage.activation:
        value = ACTIVATIONS[stage.activation](np, value)
        steps.append(f"{stage.activation} = {_number(value)}")
    details = [f"{part} {n}: {line}" for n, (line, _) in enumerate(sums[:MOST_CHANNELS], 1)]
    return ["; ".join(steps), *details]


def _pooled(stage: Pooling, frame: Frame, place: tuple[int, int, int], result: Frame) -> str:
    starts = [
        (index * axis.stride - axis.before, axis.size)
        for index, axis in zip(place, stage.window(frame.extent), strict=False)
    ]
    rows, columns = (slice(max(start, 0), start + size) for start, size in starts)
    values = frame.values[rows, columns, place[2]]
    terms = _first(map(_number, values.flat), values.size)
    return f"{stage.mode}({', '.join(terms)}) = {_number(result.values[place])}"
