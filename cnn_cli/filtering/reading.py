"""Anything that can be filtered, whether a picture, an array or a text matrix, as frames."""

import os
from collections.abc import Iterable
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images import formats
from cnn_cli.io.images.picture import Picture, with_channels, with_opaque_alpha
from cnn_cli.io.images.rows import whole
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


def sniff(data: bytes) -> str:
    """The format that a file's first bytes announce; text announces nothing."""
    if picture_format := formats.format_of(data):
        return picture_format.name
    return "npy" if data.startswith(npy.SIGNATURE) else "txt"


def read_input(
    file: FileOrBytes | np.ndarray, name: str, expected: str, max_pixels: int
) -> LoadedInput:
    """Decode by contents; `expected` matters only where they announce no format."""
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
    if format in PICTURE_FORMATS:
        return LoadedInput(formats.open_picture(file, name, max_pixels), format)
    if format == "npy":
        return _from_array(npy.read_array(file, name, max_pixels), name)
    data = contents(file)
    if b"\0" in data[:4096]:
        raise CnnError(f"{name} is not a picture, a .npy array or a matrix in UTF-8 text")
    return LoadedInput(Picture([text.parse_file(text.decode(data, name), name)]), format)


def joined(sources: Iterable[LoadedInput], name: str, max_pixels: int) -> LoadedInput:
    """Pictures that came one after another, as the frames of one."""
    found: list[LoadedInput] = []
    count = 0
    for source in sources:
        found.append(source)
        count += sum(len(frame) * frame.shape[1] for frame in source.picture.frames)
        if count > max_pixels:
            hint = "Raise --max-pixels, or send them on one at a time with -o -."
            raise CnnError(f"{name} has over {max_pixels:,} pixels in all its frames", hint)
    pictures = [source.picture for source in found]
    if len({(each.profile, each.colour_chunks) for each in pictures}) > 1:
        hint = "One file has one profile; send them on one at a time with -o -."
        raise CnnError(f"the frames of {name} differ in their colour profiles", hint)
    has_alpha = any(each.has_alpha for each in pictures)
    frames = [
        whole(frame if each.has_alpha == has_alpha else with_opaque_alpha(frame))
        for each in pictures
        for frame in each.frames
    ]
    is_timed = any(each.delays for each in pictures)
    delays = tuple(delay for each in pictures for delay in each.timing) if is_timed else ()
    first = replace(pictures[0], page_dpis=(), calibration=None)
    picture = replace(first, frames=frames, has_alpha=has_alpha, delays=delays)
    return found[0]._replace(picture=picture)


def _from_array(array: np.ndarray, name: str) -> LoadedInput:
    if array.ndim not in (2, 3):
        shape = format_shape(array.shape) or "one number"
        raise CnnError(f"{name} is {array.ndim}-D ({shape})", "An input is HxW or HxWxC.")
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return LoadedInput(Picture([with_channels(native)]), "npy", array.ndim == 3)
