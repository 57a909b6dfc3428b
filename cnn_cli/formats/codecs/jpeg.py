"""JPEG, through simplejpeg: Pillow and libvips accept some files with a piece missing.

Strips are encoded apart, on every core, and joined by restart markers, at which a decoder forgets
all that came before.
"""

import re
import struct
from collections.abc import Iterator
from io import BytesIO
from typing import BinaryIO

import numpy as np
from simplejpeg import decode_jpeg, decode_jpeg_header, encode_jpeg

from cnn_cli.formats.codecs.exif import read_exif
from cnn_cli.formats.picture import MILLIMETRES_PER_INCH, Encoding, Picture, check_size, upright
from cnn_cli.formats.rows import HELD_BYTES, each_strip, interleaved, step_of
from cnn_cli.formats.stored import Stored, contents

_START, _END = b"\xff\xd8", b"\xff\xd9"
_FRAME, _RESTART, _SCAN, _INTERVAL = 0xC0, 0xD0, 0xDA, 0xDD
_JFIF, _EXIF, _PROFILE = 0xE0, 0xE1, 0xE2
_JFIF_LABEL, _EXIF_LABEL, _PROFILE_LABEL = b"JFIF\0", b"Exif\0\0", b"ICC_PROFILE\0"
_SEGMENT = re.compile(rb"\xff+([^\xff])(..)", re.DOTALL)
_LARGEST_FIELD = 65535
_PROFILE_PIECE = 65519
_ROUGH_QUALITIES = range(91, 96)
"""Below 96 simplejpeg always takes the fast DCT, whose error matters more as the quality rises."""


def read(stored: Stored, max_pixels: int, enough: int = 0) -> Picture:
    """If `enough` pixels a side will do, the finer frequencies are never worked out."""
    data = contents(stored)
    try:
        height, width, model, _ = decode_jpeg_header(data)
    except (ValueError, KeyError):
        # libvips knows rarer samplings, and words a damaged header's fault better.
        return _through_vips(stored, max_pixels)
    check_size(height, width, 1, max_pixels)
    space = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}.get(model, "RGB")
    if space != "CMYK" and 0 < 2 * enough <= min(height, width):
        # Only halves, quarters and eighths have vector code.
        factor = min(2 ** ((min(height, width) // enough).bit_length() - 1), 8)
        pixels = _decode(data, space, min_height=height // factor, min_width=width // factor)
        return _described(pixels, list(_segments(data)))
    if space == "CMYK" or 3 * height * width > HELD_BYTES:
        # libvips converts inks and decodes in strips, but misses damage that shows only at the end.
        _decode(data, space, min_height=1, min_width=1)
        return _through_vips(stored, max_pixels)
    return _described(_decode(data, space), list(_segments(data)))


def _through_vips(stored: Stored, max_pixels: int) -> Picture:
    from cnn_cli.formats.codecs import via_vips

    return via_vips.read(stored, max_pixels, "jpegload")


def _decode(data: bytes, space: str, **size: int) -> np.ndarray:
    try:
        return decode_jpeg(data, space, **size)
    except ValueError as error:
        # Some cameras leave padding after the last pixel.
        if not re.search(r"extraneous bytes before marker 0xd9", str(error)):
            raise
        return decode_jpeg(data, space, strict=False, **size)


def _described(pixels: np.ndarray, segments: list[tuple[int, bytes]]) -> Picture:
    def bodies(marker: int, label: bytes) -> list[bytes]:
        return [b[len(label) :] for m, b in segments if m == marker and b.startswith(label)]

    orientation, dpi = read_exif(next(iter(bodies(_EXIF, _EXIF_LABEL)), b""))
    for body in bodies(_JFIF, _JFIF_LABEL):
        unit, across, down = struct.unpack_from(">2xBHH", body.ljust(7, b"\0"))
        if not dpi and unit in (1, 2) and across and down:
            per_inch = 1 if unit == 1 else MILLIMETRES_PER_INCH / 10
            dpi = down * per_inch, across * per_inch
    # Each piece starts with its number and the count.
    profile = b"".join(piece[2:] for piece in sorted(bodies(_PROFILE, _PROFILE_LABEL)))
    return upright(Picture([pixels], False, profile or None, dpi), orientation)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    height, width, channels = picture.pixels.shape
    quality = encoding.lossy_quality
    sampling = "Gray" if channels == 1 else "444" if quality >= 90 else "420"
    space = "GRAY" if channels == 1 else "RGB"
    side = 16 if sampling == "420" else 8
    blocks_across = -(-width // side)
    blocks_down = min(-(-step_of(picture.pixels) // side), _LARGEST_FIELD // blocks_across)

    def encode(top: int, rows: np.ndarray) -> bytes:
        if quality in _ROUGH_QUALITIES:
            return _encode_accurately(interleaved(rows), quality)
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


def _encode_accurately(rows: np.ndarray, quality: int) -> bytes:
    """Pillow is slower, and lets only one thread encode at a time."""
    from PIL import Image

    image = Image.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows)
    image.save(stream := BytesIO(), "JPEG", quality=quality, subsampling="4:4:4")
    return stream.getvalue()


def _segments(data: bytes) -> Iterator[tuple[int, bytes]]:
    """The marker and body of each segment before the pixels."""
    start, marker = len(_START), 0
    while marker != _SCAN and (found := _SEGMENT.match(data, start)):
        marker, start = found[1][0], found.start(2) + max(int.from_bytes(found[2]), 2)
        yield marker, data[found.end() : start]


def _header(picture: Picture, first_strips: list[tuple[int, bytes]], interval: int) -> bytes:
    down, across = (min(max(round(dots), 1), _LARGEST_FIELD) for dots in picture.dpi or (1, 1))
    segments = [
        (_JFIF, struct.pack(">5s3B2H2x", _JFIF_LABEL, 1, 1, bool(picture.dpi), across, down))
    ]
    profile = picture.profile or b""
    starts = range(0, len(profile), _PROFILE_PIECE)
    for number, start in enumerate(starts, 1):
        label = _PROFILE_LABEL + bytes([number, len(starts)])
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
