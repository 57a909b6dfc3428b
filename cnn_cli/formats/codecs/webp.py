"""WebP, through Pillow."""

from dataclasses import replace
from typing import BinaryIO

from cnn_cli.formats.codecs import via_pillow
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.formats.stored import Stored, contents


def read(stored: Stored, max_pixels: int) -> Picture:
    data = contents(stored)
    # Pillow does not say how a file was compressed; lossless data has a chunk of its own.
    return replace(via_pillow.read(data, max_pixels, "WEBP"), lossless=b"VP8L" in data)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    images = via_pillow.images(picture, encoding)
    if picture.lossless and encoding.quality is None:
        via_pillow.write(picture, images, stream, "WEBP", lossless=True, exact=True)
    else:
        via_pillow.write(picture, images, stream, "WEBP", quality=encoding.lossy_quality)
