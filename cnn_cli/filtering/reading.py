"""Reading an input, whether a picture, an array or a text matrix, into frames to filter."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.filtering.strips import Frame
from cnn_cli.geometry import format_shape
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images import formats
from cnn_cli.io.images.picture import Picture, joined, white, with_channels
from cnn_cli.io.images.rows import Pixels, copy, each_strip, held, whole
from cnn_cli.io.matrices import npy, text

PICTURE_FORMATS = {format.name: format for format in formats.FORMATS}
SUFFIX_FORMATS = {
    **{suffix: format.name for suffix, format in formats.SUFFIXES.items()},
    **{f".{name}": name for name in ("npy", *text.SEPARATORS)},
}

TYPED = "typed"
"""The format of a matrix that is an argument, not a file."""


class LoadedInput(NamedTuple):
    picture: Picture
    format: str
    has_channel_axis: bool = False
    """Whether it was a 3-D array, which stays 3-D even with one channel."""

    @property
    def is_picture(self) -> bool:
        return self.format in PICTURE_FORMATS

    def held(self) -> "LoadedInput":
        """Decoded now if it is small enough, for a caller that will read it more than once."""
        frames = [held(each, 1) for each in self.picture.frames]
        return self._replace(picture=replace(self.picture, frames=frames))

    def frames(self, output_format: str) -> list[Frame]:
        return [self._frame(it, output_format in text.SEPARATORS) for it in self.picture.frames]

    def _frame(self, pixels: Pixels, is_printed: bool) -> Frame:
        # Text shows nine digits, which is more than float32 has.
        narrow = np.can_cast(pixels.dtype, np.float32) and not is_printed
        real = np.float32 if narrow else np.float64
        level = white(pixels.dtype) if pixels.itemsize <= 2 else 1.0
        frame = Frame(pixels, False, self.is_picture, real, level, level, is_printed=is_printed)
        if pixels.dtype not in (np.uint8, np.uint16):
            frame = frame.mapped(lambda rows: rows.astype(real, copy=False), real)
            frame = frame._replace(largest=np.inf)
        return _with_alpha(frame) if self.picture.has_alpha else frame


def _with_alpha(frame: Frame) -> Frame:
    """The frame with its last channel as alpha in 0-1, or without it if all is opaque."""

    def extremes(top: int, rows: np.ndarray) -> tuple[float, float]:
        alpha = np.ascontiguousarray(rows[..., -1])
        return alpha.min(), alpha.max()

    def scaled(rows: np.ndarray) -> np.ndarray:
        planes = copy(np.empty(np.roll(rows.shape, 1), frame.real).transpose(1, 2, 0), rows)
        planes[..., -1] /= frame.white
        return planes

    found = np.array(list(each_strip(frame.values, extremes, 1))) / frame.white
    if (found == 1).all():
        return frame.mapped(lambda rows: rows[..., :-1], channels=frame.colour_count - 1)
    return frame.mapped(scaled, frame.real)._replace(has_alpha=True, most_opaque=float(found.max()))


def sniff(data: bytes) -> str:
    """The format of a file, from its first bytes. One with no signature is taken for text."""
    if picture_format := formats.format_of(data):
        return picture_format.name
    return "npy" if data.startswith(npy.SIGNATURE) else "txt"


def read_input(
    file: FileOrBytes | np.ndarray, name: str, expected: str, max_pixels: int
) -> LoadedInput:
    """The file's signature decides its format. `expected` is used only if it has none."""
    if isinstance(file, np.ndarray):
        try:
            npy.check_shape(file.shape, max_pixels)
        except CnnError as error:
            raise CnnError(f"{name}: {error.message}", error.hint) from None
        return _from_array(file, name)
    if expected == TYPED:
        return LoadedInput(Picture([text.parse_typed(os.fsdecode(contents(file)), name)]), "txt")
    if not (header := contents(file, formats.HEADER_BYTES)):
        raise CnnError(f"{name} is empty")
    format = sniff(header)
    if format == "txt" and expected not in text.SEPARATORS:
        format = expected
    if format in PICTURE_FORMATS or formats.other_format_of(header):
        return LoadedInput(formats.open_picture(file, name, max_pixels), format)
    if format == "npy":
        return _from_array(npy.read_array(file, name, max_pixels), name)
    data = contents(file)
    if b"\0" in data[:4096]:
        message = f"{name} is not a picture, a .npy array or a matrix in UTF-8 text"
        raise CnnError(message, "From ffmpeg, send pictures with -c:v png or -c:v ppm.")
    return LoadedInput(Picture([text.parse_file(text.decode(data, name), name)]), format)


def as_one(inputs: Iterable[LoadedInput], name: str, max_pixels: int) -> LoadedInput:
    """Pictures that came one after another, as the frames of one picture."""
    pictures, count = [], 0
    for loaded in inputs:
        pictures.append(loaded.picture)
        count += sum(len(frame) * frame.shape[1] for frame in loaded.picture.frames)
        if count > max_pixels:
            hint = "Raise --max-pixels, or send them on one at a time with -o -."
            raise CnnError(f"{name} has over {max_pixels:,} pixels in all its frames", hint)
    if len({(each.profile, each.colour_chunks) for each in pictures}) > 1:
        hint = "One file has one profile; send them on one at a time with -o -."
        raise CnnError(f"the frames of {name} differ in their colour profiles", hint)
    is_timed = any(each.delays for each in pictures)
    delays = tuple(delay for each in pictures for delay in each.timing) if is_timed else ()
    picture = replace(joined(pictures), page_dpis=(), calibration=None, delays=delays)
    return LoadedInput(replace(picture, frames=list(map(whole, picture.frames))), loaded.format)


def _from_array(array: np.ndarray, name: str) -> LoadedInput:
    if array.ndim not in (2, 3):
        shape = format_shape(array.shape) or "one number"
        raise CnnError(f"{name} is {array.ndim}-D ({shape})", "An input is HxW or HxWxC.")
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return LoadedInput(Picture([with_channels(native)]), "npy", array.ndim == 3)
