"""AVIF: libvips for stills, since it keeps 10 and 12 bits, and Pillow for animations."""

import re
import struct
from dataclasses import replace
from typing import BinaryIO

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.codecs import via_pillow, via_vips
from cnn_cli.io.images.codecs.exif import described, read_tags
from cnn_cli.io.images.codecs.profiles import profile_for
from cnn_cli.io.images.codecs.vips_files import field, load
from cnn_cli.io.images.picture import Encoding, Picture, check_size, joined


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    data = contents(file)
    if data[8:12] == b"avis":
        from PIL.AvifImagePlugin import AvifImageFile

        picture = via_pillow.read(data, max_pixels, AvifImageFile, first_only)
    else:
        picture = _stills(data, max_pixels, first_only)
    # Neither library reports the box that describes colours without a profile.
    box = re.search(rb"\0\0\0\x13colrnclx(....)", data, re.DOTALL)
    if picture.profile or not box or picture.pixels.shape[2] < 3:
        return picture
    return replace(picture, profile=profile_for(*struct.unpack(">HH", box[1])))


def _stills(data: bytes, max_pixels: int, first_only: bool) -> Picture:
    """The primary picture, then any others of a collection."""
    header = load(data, "heifload")
    primary = field(header, "heif-primary") or 0
    pages = sorted(range(field(header, "n-pages") or 1), key=lambda page: page != primary)
    pages = pages[:1] if first_only else pages
    stills = [via_vips.read(data, max_pixels, "heifload", page=page) for page in pages]
    check_size(sum(len(s.pixels) * s.pixels.shape[1] for s in stills), 1, 1, max_pixels)
    # libvips has applied the container's own rotation, so EXIF's orientation is ignored.
    return described(joined(stills), read_tags(field(header, "exif-data") or b""))


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    quality = encoding.lossy_quality
    if len(picture.frames) > 1 and picture.delays:
        images = via_pillow.images(picture, encoding)
        return via_pillow.write(picture, images, stream, "AVIF", quality=quality)
    bits = 8 if picture.pixels.itemsize == 1 else 12
    # The usual effort, 4, takes five times as long for a file that is 1% smaller.
    options = {"Q": quality, "compression": "av1", "bitdepth": bits, "effort": 3}
    stream.write(via_vips.encode(picture, encoding.threads, "heifsave", **options))
