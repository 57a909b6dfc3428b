"""AVIF: libvips for stills, since it keeps 10 and 12 bits, and Pillow for animations."""

import re
import struct
from dataclasses import replace
from typing import BinaryIO

from cnn_cli.formats.codecs import via_pillow, via_vips
from cnn_cli.formats.codecs.cicp import profile_for
from cnn_cli.formats.codecs.vips_files import field, load
from cnn_cli.formats.picture import Encoding, Picture, check_size, with_opaque_alpha
from cnn_cli.formats.stored import Stored, contents


def read(stored: Stored, max_pixels: int) -> Picture:
    data = contents(stored)
    if data[8:12] == b"avis":
        picture = via_pillow.read(data, max_pixels, "AVIF")
    else:
        picture = _stills(data, max_pixels)
    # Neither library reports the box that describes colours without a profile.
    described = re.search(rb"\0\0\0\x13colrnclx(....)", data, re.DOTALL)
    if picture.profile or not described or picture.pixels.shape[2] < 3:
        return picture
    return replace(picture, profile=profile_for(*struct.unpack(">HH", described[1])))


def _stills(data: bytes, max_pixels: int) -> Picture:
    """The primary picture, then any others of a collection."""
    header = load(data, "heifload")
    primary = field(header, "heif-primary") or 0
    pages = sorted(range(field(header, "n-pages") or 1), key=lambda page: page != primary)
    stills = [via_vips.read(data, max_pixels, "heifload", page=page) for page in pages]
    check_size(sum(len(s.pixels) * s.pixels.shape[1] for s in stills), 1, 1, max_pixels)
    has_alpha = any(still.has_alpha for still in stills)
    frames = [
        still.pixels if still.has_alpha == has_alpha else with_opaque_alpha(still.pixels)
        for still in stills
    ]
    return replace(stills[0], frames=frames, has_alpha=has_alpha)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    quality = encoding.lossy_quality
    if len(picture.frames) > 1 and picture.delays:
        images = via_pillow.images(picture, encoding)
        return via_pillow.write(picture, images, stream, "AVIF", quality=quality)
    bits = 8 if picture.pixels.itemsize == 1 else 12
    # The usual effort, 4, takes five times as long for a file that is 1% smaller.
    options = {"Q": quality, "compression": "av1", "bitdepth": bits, "effort": 3}
    stream.write(via_vips.encode(picture, encoding.threads, "heifsave", **options))
