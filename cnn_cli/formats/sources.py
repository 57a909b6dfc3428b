"""Anything that can be filtered, whether a picture, an array or a text matrix, as frames."""

import os
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats import arrays, pictures, text
from cnn_cli.formats.picture import Picture, with_channels
from cnn_cli.formats.stored import Stored, contents
from cnn_cli.geometry import by

PICTURE_FORMATS = {format.name: format for format in pictures.FORMATS}
SUFFIX_FORMATS = {
    **{suffix: format.name for suffix, format in pictures.SUFFIXES.items()},
    **{f".{name}": name for name in ("npy", *text.SEPARATORS)},
}

TYPED = "typed"
"""The format of a matrix that is an argument, not a file."""


class Source(NamedTuple):
    picture: Picture
    format: str
    has_channel_axis: bool = False
    """Whether it was a 3-D array, which stays 3-D even with one channel."""

    @property
    def is_picture(self) -> bool:
        return self.format in PICTURE_FORMATS


def sniff(data: bytes) -> str:
    """The format that a file's first bytes announce; text announces nothing."""
    if picture_format := pictures.format_of(data):
        return picture_format.name
    return "npy" if data.startswith(arrays.SIGNATURE) else "txt"


def read_source(stored: Stored | np.ndarray, name: str, expected: str, max_pixels: int) -> Source:
    """Decode by contents; `expected` matters only where they announce no format."""
    if isinstance(stored, np.ndarray):
        return _from_array(stored, name)
    if expected == TYPED:
        return Source(Picture([text.parse_typed(os.fsdecode(contents(stored)), name)]), "txt")
    if not (header := contents(stored, pictures.HEADER_BYTES)):
        raise CnnError(f"{name} is empty")
    format = sniff(header)
    if format == "txt" and expected not in text.SEPARATORS:
        format = expected
    if format in PICTURE_FORMATS:
        return Source(pictures.open_picture(stored, name, max_pixels), format)
    data = contents(stored)
    if format == "npy":
        return _from_array(arrays.read_array(data, name), name)
    if b"\0" in data[:4096]:
        raise CnnError(f"{name} is not a picture, a .npy array or a matrix in UTF-8 text")
    return Source(Picture([text.parse_file(text.decode(data, name), name)]), format)


def _from_array(array: np.ndarray, name: str) -> Source:
    if array.ndim not in (2, 3):
        shape = by(array.shape) or "one number"
        raise CnnError(f"{name} is {array.ndim}-D ({shape})", "An input is HxW or HxWxC.")
    native = array.astype(array.dtype.newbyteorder("="), copy=False)
    return Source(Picture([with_channels(native)]), "npy", array.ndim == 3)
