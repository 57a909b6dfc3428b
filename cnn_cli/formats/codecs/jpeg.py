"""JPEG: read by libvips, since Pillow accepts a file with a piece missing from its middle.

Strips are encoded apart, on every core, and joined by restart markers, at which a decoder forgets
all that came before.
"""

import struct
from collections.abc import Iterator
from typing import BinaryIO

import numpy as np

from cnn_cli.formats.codecs import via_vips
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.formats.rows import each_strip, interleaved, step_of
from cnn_cli.formats.stored import Stored

_START, _END = b"\xff\xd8", b"\xff\xd9"
_FRAME, _RESTART, _SCAN, _INTERVAL, _JFIF, _PROFILE = 0xC0, 0xD0, 0xDA, 0xDD, 0xE0, 0xE2
_LARGEST_FIELD = 65535
_PROFILE_PIECE = 65519


def read(stored: Stored, max_pixels: int) -> Picture:
    return via_vips.read(stored, max_pixels, "jpegload")


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    from simplejpeg import encode_jpeg

    height, width, channels = picture.pixels.shape
    quality = encoding.lossy_quality
    sampling = "Gray" if channels == 1 else "444" if quality >= 90 else "420"
    space = "GRAY" if channels == 1 else "RGB"
    side = 16 if sampling == "420" else 8
    blocks_across = -(-width // side)
    blocks_down = min(-(-step_of(picture.pixels) // side), _LARGEST_FIELD // blocks_across)

    def encode(top: int, rows: np.ndarray) -> bytes:
        return encode_jpeg(interleaved(rows), quality, space, sampling)

    strips = each_strip(picture.pixels, encode, encoding.threads, blocks_down * side)
    for index, strip in enumerate(strips):
        segments = list(_segments(strip))
        if index:
            stream.write(bytes([0xFF, _RESTART + (index - 1) % 8]))
        else:
            interval = blocks_down * blocks_across if blocks_down * side < height else 0
            stream.write(_header(picture, segments, interval))
        scan = len(_START) + sum(4 + len(body) for _, body in segments)
        stream.write(memoryview(strip)[scan : -len(_END)])
    stream.write(_END)


def _segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The marker and body of each segment before the pixels."""
    start, marker = len(_START), 0
    while marker != _SCAN:
        marker, length = struct.unpack_from(">xBH", data, start)
        yield marker, data[start + 4 : start + 2 + length]
        start += 2 + length


def _header(picture: Picture, first_strips: list[tuple[int, bytes]], interval: int) -> bytes:
    down, across = (min(max(round(dots), 1), _LARGEST_FIELD) for dots in picture.dpi or (1, 1))
    segments = [(_JFIF, struct.pack(">5s3B2H2x", b"JFIF", 1, 1, bool(picture.dpi), across, down))]
    profile = picture.profile or b""
    starts = range(0, len(profile), _PROFILE_PIECE)
    for number, start in enumerate(starts, 1):
        label = b"ICC_PROFILE\0" + bytes([number, len(starts)])
        segments.append((_PROFILE, label + profile[start : start + _PROFILE_PIECE]))
    for marker, body in first_strips:
        if marker == _FRAME:
            body = body[:1] + len(picture.pixels).to_bytes(2) + body[3:]
        if marker == _SCAN and interval:
            segments.append((_INTERVAL, interval.to_bytes(2)))
        if marker != _JFIF:
            segments.append((marker, body))
    return _START + b"".join(
        struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments
    )
