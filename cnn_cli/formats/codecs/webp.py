"""WebP, through Pillow."""

from dataclasses import replace

from cnn_cli.formats.codecs import via_pillow
from cnn_cli.formats.picture import Encoding, Picture


def read(data: bytes, max_pixels: int) -> Picture:
    # Pillow does not say how a file was compressed; lossless data has a chunk of its own.
    return replace(via_pillow.read(data, max_pixels, "WEBP"), lossless=b"VP8L" in data)


def write(picture: Picture, encoding: Encoding) -> bytes:
    if picture.lossless and encoding.quality is None:
        return via_pillow.write(picture, "WEBP", lossless=True, exact=True)
    return via_pillow.write(picture, "WEBP", quality=encoding.lossy_quality)
