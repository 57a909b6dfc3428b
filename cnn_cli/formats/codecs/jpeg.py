"""JPEG, through libvips: Pillow accepts a file with a piece missing from its middle."""

from cnn_cli.formats.codecs import via_vips
from cnn_cli.formats.picture import Encoding, Picture


def read(data: bytes, max_pixels: int) -> Picture:
    return via_vips.read(data, max_pixels, "jpegload")


def write(picture: Picture, encoding: Encoding) -> bytes:
    return via_vips.write(picture, "jpegsave", Q=encoding.lossy_quality)
