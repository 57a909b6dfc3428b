"""WebP, through Pillow."""

from dataclasses import replace
from typing import BinaryIO

from cnn_cli.formats.codecs import via_pillow
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.formats.stored import Stored, contents

_LARGE_PIXELS = 16_000_000
"""On larger photos the usual method takes several times as long for each, and saves only 4%."""


def read(stored: Stored, max_pixels: int) -> Picture:
    data = contents(stored)
    # Pillow does not say how a file was compressed; lossless data has a chunk of its own.
    return replace(via_pillow.read(data, max_pixels, "WEBP"), lossless=b"VP8L" in data)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    images = via_pillow.images(picture, encoding)
    if picture.lossless and encoding.quality is None:
        via_pillow.write(picture, images, stream, "WEBP", lossless=True, exact=True)
    else:
        height, width, _ = picture.pixels.shape
        quick = {"method": 2} if height * width > _LARGE_PIXELS else {}
        via_pillow.write(picture, images, stream, "WEBP", quality=encoding.lossy_quality, **quick)
