"""BMP, through Pillow."""

from cnn_cli.formats.codecs import via_pillow
from cnn_cli.formats.picture import Encoding, Picture


def read(data: bytes, max_pixels: int) -> Picture:
    return via_pillow.read(data, max_pixels, "BMP")


def write(picture: Picture, encoding: Encoding) -> bytes:
    return via_pillow.write(picture, "BMP")
