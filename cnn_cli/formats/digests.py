"""Numbers that tell pictures apart. Models store them, so none may change within a format."""

import hashlib
import re
from typing import Any

import numpy as np

from cnn_cli.formats.picture import Picture, white

_JPEG_START, _JPEG_END, _SCAN = b"\xff\xd8\xff", b"\xff\xd9", 0xDA
_SEGMENT = re.compile(rb"\xff+([^\xff])(..)", re.DOTALL)
_METADATA = {*range(0xE0, 0xF0), 0xFE}
_ROUNDING = 0.07
"""In 8-bit levels: what float16 may lose."""


def digest(contents: Any) -> int:
    """64 bits that tell some bytes, or an array's, from any others."""
    return int.from_bytes(hashlib.sha256(contents).digest()[:8])


def pixel_digest(pixels: np.ndarray) -> int:
    """Of HxWxC pixels: the same in any type, on any usual scale, and for grey saved as colour."""
    if pixels.shape[2] == 3 and _is_grey(pixels[len(pixels) // 2]) and _is_grey(pixels):
        pixels = pixels[..., :1]
    if pixels.dtype != np.uint8:
        pixels = _narrowed(pixels.astype(np.float32, copy=False))
    contents = pixels.tobytes()
    # A mask is one picture whether it is saved as 0 and 1 or as 0 and 255.
    if pixels.dtype == np.uint8 and b"\xff" not in contents and pixels.max() == 1 > pixels.min():
        contents = contents.replace(b"\1", b"\xff")
    return digest(contents)


def picture_digest(picture: Picture) -> int:
    """Of the first frame, without alpha if all of it is opaque."""
    pixels = picture.pixels
    is_opaque = picture.has_alpha and pixels[..., -1].min() == white(pixels.dtype)
    return pixel_digest(pixels[..., :-1] if is_opaque else pixels)


def file_digests(data: bytes) -> tuple[int, int]:
    """Of a file without its metadata if it is a JPEG, and of all its bytes.

    A JPEG is decoded at a scale that suits the network, so its pixels differ from size to size.
    """
    whole = digest(data)
    return digest(_without_metadata(data)) if data.startswith(_JPEG_START) else whole, whole


def _without_metadata(jpeg: bytes) -> bytes:
    kept, start = [], 2
    while found := _SEGMENT.match(jpeg, start):
        if found[1][0] == _SCAN:
            break
        start = found.start(2) + max(int.from_bytes(found[2]), 2)
        if found[1][0] not in _METADATA:
            kept.append(jpeg[found.start(1) : start])
    # Editors drop what follows the end, such as a phone's moving picture.
    end = jpeg.find(_JPEG_END, start) if found else -1
    return b"".join([*kept, memoryview(jpeg)[start : end if end > 0 else None]])


def _is_grey(colours: np.ndarray) -> bool:
    red = colours[..., 0]
    return np.array_equal(red, colours[..., 1]) and np.array_equal(red, colours[..., 2])


def _narrowed(pixels: np.ndarray) -> np.ndarray:
    """The 8-bit pixels that these are, in 0-255, 0-1 or 0-65535; or else the same."""
    low, high = pixels.min(), pixels.max()
    for gain, slack in (1, 0), (255, _ROUNDING), (1 / 257, 1e-3):
        # Faint values would all round to black.
        if low >= 0 and high * gain < 255.5 and (high * gain > 0.5 or not high):
            levels = pixels * np.float32(gain)
            if np.abs(levels - (rounded := np.rint(levels))).max() <= slack:
                return rounded.astype(np.uint8)
    return pixels
