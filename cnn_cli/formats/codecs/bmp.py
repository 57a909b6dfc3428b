"""BMP, through Pillow."""

from typing import BinaryIO

from cnn_cli.formats.codecs import via_pillow
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.formats.stored import Stored


def read(stored: Stored, max_pixels: int) -> Picture:
    return via_pillow.read(stored, max_pixels, "BMP")


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    via_pillow.write(picture, via_pillow.images(picture, encoding), stream, "BMP")
