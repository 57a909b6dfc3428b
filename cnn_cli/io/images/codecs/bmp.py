"""BMP, through Pillow."""

import struct
from dataclasses import replace
from typing import BinaryIO

from PIL.BmpImagePlugin import BmpImageFile

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.codecs import via_pillow
from cnn_cli.io.images.picture import Encoding, Picture

_FILE_HEADER, _COLOUR_SPACE, _PROFILE_PLACE = 14, slice(70, 74), 126


def read(file: FileOrBytes, max_pixels: int) -> Picture:
    data = contents(file)
    picture = via_pillow.read(data, max_pixels, BmpImageFile)
    # Pillow ignores the profile that the longest header may embed.
    if data[_FILE_HEADER] == 124 and data[_COLOUR_SPACE] == b"DEBM":
        start, length = struct.unpack_from("<II", data, _PROFILE_PLACE)
        return replace(picture, profile=data[_FILE_HEADER + start :][:length] or None)
    return picture


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    via_pillow.write(picture, via_pillow.images(picture, encoding), stream, "BMP")
