"""JPEG, through simplejpeg, because Pillow and libvips accept some files with a piece missing.

Strips are encoded in parallel and joined by restart markers, which reset the decoder's state.
"""

import re
import struct
from dataclasses import replace
from io import BytesIO
from typing import BinaryIO

import numpy as np
from simplejpeg import decode_jpeg, decode_jpeg_header, encode_jpeg

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.codecs import exif, jpeg_segments
from cnn_cli.io.images.codecs.jpeg_segments import END, bodies, header_segments, tidied
from cnn_cli.io.images.picture import MILLIMETRES_PER_INCH, Encoding, Picture, check_size, upright
from cnn_cli.io.images.rows import HELD_BYTES, each_strip, interleaved, step_of

_RESTART = 0xD0
_LEFT_OVER = re.compile(r"(\d+) extraneous bytes before marker 0x(..)")
_MOST_PADDINGS = 32
_MOST_JUNK = 64
"""Some cameras leave a few arbitrary bytes after the pixels. More are a sign of damage."""
_ROUGH_QUALITIES = range(91, 96)
"""Below 96 simplejpeg always takes the fast DCT, whose error matters more as the quality rises."""


def read(file: FileOrBytes, max_pixels: int, enough: int = 0) -> Picture:
    """If `enough` pixels a side will do, a large picture is decoded at a reduced size."""
    data = contents(file)
    segments, _ = header_segments(data)
    jpeg_segments.check_supported(segments)
    profile = jpeg_segments.icc_profile(segments)
    try:
        picture = _pixels(data, max_pixels, enough, profile)
    except ValueError:
        picture = _pixels(tidied(data), max_pixels, enough, profile)
    tags = exif.read_tags(next(bodies(segments, jpeg_segments.EXIF, exif.LABEL), b""))
    picture = exif.described(picture, tags)
    for body in bodies(segments, jpeg_segments.JFIF, jpeg_segments.JFIF_LABEL):
        unit, across, down = struct.unpack_from(">2xBHH", body.ljust(7, b"\0"))
        if not picture.dpi and unit in (1, 2) and across and down:
            per_inch = 1 if unit == 1 else MILLIMETRES_PER_INCH / 10
            picture = replace(picture, dpi=(down * per_inch, across * per_inch))
    return upright(picture, tags.get(exif.ORIENTATION, 1))


def _pixels(data: bytes, max_pixels: int, enough: int, profile: bytes | None) -> Picture:
    try:
        height, width, model, _ = decode_jpeg_header(data)
    except (ValueError, KeyError) as error:
        if isinstance(error, ValueError) and "subsampling" not in str(error):
            raise
        # libvips knows rarer samplings.
        return _through_vips(tidied(data), max_pixels, profile)
    check_size(height, width, 1, max_pixels)
    space = {"Gray": "GRAY", "CMYK": "CMYK", "YCCK": "CMYK"}.get(model, "RGB")
    size = {}
    if space != "CMYK" and 0 < 2 * enough <= min(height, width):
        # Only halves, quarters and eighths have vector code.
        factor = min(2 ** ((min(height, width) // enough).bit_length() - 1), 8)
        size = {"min_height": height // factor, "min_width": width // factor}
    elif space == "CMYK" or 3 * height * width > HELD_BYTES:
        # libvips converts inks and decodes in strips, but misses damage that shows only at the end.
        _decode(data, space, min_height=1, min_width=1)
        return _through_vips(data, max_pixels, profile, fail_on="error")
    return Picture([_decode(data, space, **size)], profile=profile)


def _through_vips(data: bytes, max_pixels: int, profile: bytes | None, **options: str) -> Picture:
    from cnn_cli.io.images.codecs import via_vips

    return via_vips.read(data, max_pixels, "jpegload", profile, **options)


def _decode(data: bytes, space: str, tries: int = _MOST_PADDINGS, **size: int) -> np.ndarray:
    """Padding is removed, since ignoring libjpeg's warning about it would hide later ones."""
    try:
        pixels = decode_jpeg(data, space, **size)
    except ValueError as error:
        left = _LEFT_OVER.search(str(error))
        if not (tries and left and (rest := _unpadded(data, int(left[1]), int(left[2], 16)))):
            raise
    else:
        jpeg_segments.check_not_wiped(data)
        return pixels
    return _decode(rest, space, tries - 1, **size)


def _unpadded(data: bytes, count: int, marker: int) -> bytes | None:
    """The file without the `count` bytes left over before a marker, if they are padding."""
    start, code = header_segments(data)[1], bytes([0xFF, marker])
    if code == END:
        scans = data[: data.find(END, start)].rstrip(b"\xff")
        place, filler = len(scans) - count, len(scans.rstrip(scans[-1:]))
        # Longer padding is one repeated byte, and starts where the pixels end.
        if min(count, abs(filler - place)) > _MOST_JUNK:
            return None
    else:
        place = data.find(bytes(count) + code, start)
    return data[:place] + data[place + count :] if place >= start else None


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    height, width, channels = picture.pixels.shape
    quality = encoding.lossy_quality
    sampling = "Gray" if channels == 1 else "444" if quality >= 90 else "420"
    space = "GRAY" if channels == 1 else "RGB"
    side = 16 if sampling == "420" else 8
    blocks_across = -(-width // side)
    blocks_down = min(-(-step_of(picture.pixels) // side), 0xFFFF // blocks_across)

    def encode(top: int, rows: np.ndarray) -> bytes:
        if quality in _ROUGH_QUALITIES:
            return _encode_accurately(interleaved(rows), quality)
        return encode_jpeg(interleaved(rows), quality, space, sampling)

    strips = each_strip(picture.pixels, encode, encoding.threads, blocks_down * side)
    for index, strip in enumerate(strips):
        segments, scan = header_segments(strip)
        if index:
            stream.write(bytes([0xFF, _RESTART + (index - 1) % 8]))
        else:
            interval = blocks_down * blocks_across if blocks_down * side < height else 0
            stream.write(jpeg_segments.header(picture, segments, interval))
        stream.write(memoryview(strip)[scan : -len(END)])
    stream.write(END)


def _encode_accurately(rows: np.ndarray, quality: int) -> bytes:
    """Pillow is slower, and lets only one thread encode at a time."""
    from PIL import Image

    image = Image.fromarray(rows[..., 0] if rows.shape[2] == 1 else rows)
    image.save(stream := BytesIO(), "JPEG", quality=quality, subsampling="4:4:4")
    return stream.getvalue()
