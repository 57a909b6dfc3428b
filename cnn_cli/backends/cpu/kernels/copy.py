"""Moving values about."""

from cnn_cli.backends.cpu.kernels.registry import Floats, Words, inlined, kernel
from cnn_cli.backends.cpu.kernels.simd import LANES, load, store


@inlined
def _zero(target: Floats, start: int, stop: int) -> None:
    at = start
    while at + LANES <= stop:
        store(target, at, 0)
        at += LANES
    for rest in range(at, stop):
        target[rest] = 0


@inlined
def _copy(
    source: Floats, read: int, target: Floats, written: int, floats: int, adding: bool
) -> None:
    at = 0
    while at + LANES <= floats:
        values = load(source, read + at)
        store(target, written + at, values + load(target, written + at) if adding else values)
        at += LANES
    for rest in range(at, floats):
        target[written + rest] = (
            source[read + rest] + target[written + rest] if adding else source[read + rest]
        )


@kernel
def zero(target: Floats, floats: int) -> None:
    _zero(target, 0, floats)


@kernel
def add(left: Floats, right: Floats, target: Floats, pixels: int, pitch: int) -> None:
    for at in range(0, pixels * pitch, LANES):
        store(target, at, load(left, at) + load(right, at))


@kernel
def copy_channels(
    source: Floats,
    source_pitch: int,
    target: Floats,
    target_pitch: int,
    channels: int,
    spare: int,
    accumulate: bool,
    pixels: int,
) -> None:
    """Copy or add `channels` floats of each pixel, and write `spare` zeros after them."""
    for pixel in range(pixels):
        at = pixel * target_pitch
        _copy(source, pixel * source_pitch, target, at, channels, accumulate)
        _zero(target, at + channels, at + channels + spare)


@kernel
def reframe(
    source: Floats,
    source_rows: int,
    source_row: int,
    target: Floats,
    target_rows: int,
    target_row: int,
    top: int,
    left: int,
    images: int,
) -> None:
    """Pad with zeros or crop: the source lands `top` rows down and `left` floats across."""
    start = min(max(left, 0), target_row)
    stop = max(min(left + source_row, target_row), start)
    for image in range(images):
        for row in range(target_rows):
            line = (image * target_rows + row) * target_row
            inside = 0 <= row - top < source_rows
            _zero(target, line, line + (start if inside else target_row))
            if inside:
                origin = (image * source_rows + row - top) * source_row - left
                _copy(source, origin + start, target, line + start, stop - start, False)
                _zero(target, line + stop, line + target_row)


@kernel
def shuffle(
    source: Floats,
    source_rows: Words,
    source_columns: Words,
    target: Floats,
    target_rows: Words,
    target_columns: Words,
    rows: int,
    columns: int,
    copies: int,
    copy_step: int,
    accumulate: bool,
) -> None:
    """Copy a matrix to another layout, adding up `copies` of it that lie `copy_step` apart."""
    # Eight columns' cache lines stay cached from row to row, even if they share a cache set.
    for first in range(0, columns, 8):
        for row in range(rows):
            read, written = source_rows[row], target_rows[row]
            for column in range(first, min(first + 8, columns)):
                at = read + source_columns[column]
                total, copy = source[at], 1
                while copy < copies:
                    total += source[at + copy * copy_step]
                    copy += 1
                place = written + target_columns[column]
                target[place] = total + target[place] if accumulate else total


@kernel
def copy_vectors(
    source: Floats, target: Floats, target_rows: Words, target_columns: Words, rows: int, pitch: int
) -> None:
    """Copy a plain matrix to a layout that keeps each vector whole."""
    for row in range(rows):
        for lane in range(0, pitch, LANES):
            store(target, target_rows[row] + target_columns[lane], load(source, row * pitch + lane))
