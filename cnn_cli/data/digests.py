"""Hashes that identify pictures. Model files store them, so a change needs a new file format."""

import hashlib
import math
import re
import struct
from itertools import chain
from typing import Any

import numpy as np

from cnn_cli.io.images.codecs.jpeg_segments import COMMENT, END, START, header_segments
from cnn_cli.io.images.picture import Picture, white

_END = re.compile(END)
_METADATA = {*range(0xE0, 0xF0), COMMENT}
_CHUNK_VALUES, _GLANCED_PIXELS = 100_000, 16
_ROUNDING = 0.07
"""The rounding error of float16, in 8-bit levels."""


def digest(contents: Any) -> int:
    """A 64-bit hash of some bytes, or of an array's."""
    return int.from_bytes(hashlib.sha256(contents).digest()[:8])


def pixel_digests(images: np.ndarray) -> np.ndarray:
    """`pixel_digest` of each picture along the first axis."""
    step = _CHUNK_VALUES // math.prod(images.shape[1:]) + 1
    chunks = (images[start : start + step] for start in range(0, len(images), step))
    narrowed = images if images.dtype == np.uint8 else chain.from_iterable(map(_narrowed, chunks))
    return np.fromiter(map(_digest_of_narrowed, narrowed), np.uint64, len(images))


def pixel_digest(pixels: np.ndarray) -> int:
    """The hash of HxWxC pixels. It ignores their type, their scale, and grey saved as colour."""
    return _digest_of_narrowed(pixels if pixels.dtype == np.uint8 else _narrowed(pixels[None])[0])


def picture_digest(picture: Picture) -> int:
    """The hash of the first frame. An alpha channel that is all opaque is ignored."""
    pixels = picture.pixels
    is_opaque = picture.has_alpha and pixels[..., -1].min() == white(pixels.dtype)
    return pixel_digest(pixels[..., :-1] if is_opaque else pixels)


def file_digests(data: bytes) -> tuple[int, int]:
    """Two hashes of a file: without its metadata if it is a JPEG, and of all its bytes.

    A JPEG is decoded at a scale that suits the network, so its pixels differ from size to size.
    """
    whole = digest(data)
    return digest(_without_metadata(data)) if data.startswith(START + b"\xff") else whole, whole


def _without_metadata(jpeg: bytes) -> bytes:
    try:
        (*segments, (_, scan)), start = header_segments(jpeg)
    except ValueError:
        return jpeg
    kept = [struct.pack(">BH", m, len(b) + 2) + b for m, b in segments if m not in _METADATA]
    # Editors drop what follows the end marker, such as a phone's video clip.
    end = _END.search(jpeg, start)
    return b"".join([*kept, memoryview(jpeg)[start - len(scan) - 4 : end.start() if end else None]])


def _digest_of_narrowed(pixels: np.ndarray) -> int:
    # A few pixels show that most pictures are neither grey nor masks, which saves a full pass.
    middle = pixels[len(pixels) // 2, :: pixels.shape[1] // _GLANCED_PIXELS + 1]
    is_eight_bit, glance = pixels.dtype == np.uint8, middle.tobytes()
    may_be_grey = not is_eight_bit or glance[::3] == glance[1::3] == glance[2::3]
    if pixels.shape[2] == 3 and may_be_grey and (pixels[..., 1:] == pixels[..., :1]).all():
        pixels = pixels[..., :1]
    # A mask is one picture whether it is saved as 0 and 1 or as 0 and 255.
    if is_eight_bit and not glance.strip(b"\0\1") and pixels.max() == 1 > pixels.min():
        pixels = pixels * np.uint8(255)
    return digest(np.ascontiguousarray(pixels))


def _narrowed(images: np.ndarray) -> list[np.ndarray]:
    """Each as uint8 if it is 8-bit data scaled to 0-255, 0-1 or 0-65535; otherwise as float32."""
    images = images.astype(np.float32, copy=False)
    pictures, rows = list(images), images.reshape(len(images), -1)
    highs, is_open = rows.max(axis=1).astype(float), rows.min(axis=1) >= 0
    for gain, slack in (1, 0), (255, _ROUNDING), (1 / 257, 1e-3):
        # Faint values would all round to black.
        fits = is_open & (highs * gain < 255.5) & ((highs * gain > 0.5) | (highs == 0))
        at = np.flatnonzero(fits & (abs(highs * gain - np.rint(highs * gain)) <= slack))
        levels = rows[at] * np.float32(gain)
        rounded = np.rint(levels)
        is_whole = abs(levels - rounded).max(axis=1) <= slack
        for index, row in zip(at[is_whole], rounded.astype(np.uint8)[is_whole], strict=True):
            pictures[index], is_open[index] = row.reshape(images.shape[1:]), False
    return pictures
