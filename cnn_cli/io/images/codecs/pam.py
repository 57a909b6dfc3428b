"""Netpbm's PAM: a PGM with any number of channels, which can so hold transparency."""

from io import BytesIO
from typing import BinaryIO

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.boundaries import StreamBuffer, pam_header
from cnn_cli.io.images.codecs import pnm
from cnn_cli.io.images.picture import Encoding, Picture, check_size, white
from cnn_cli.io.images.rows import whole

_KINDS = {1: "GRAYSCALE", 2: "GRAYSCALE_ALPHA", 3: "RGB", 4: "RGB_ALPHA"}


def read(file: FileOrBytes, max_pixels: int) -> Picture:
    data = contents(file)
    start, width, height, depth, top = pam_header(StreamBuffer(BytesIO(data), "PAM"))
    if depth not in _KINDS or b"CMYK" in data[:start]:
        raise CnnError("only grey and RGB are supported in a PAM file", "Save it as TIFF.")
    check_size(height, width, 1, max_pixels)
    as_grey = f"P5 {width * depth} {height} {top}\n".encode() + data[start:]
    pixels = pnm.read(as_grey, max_pixels * depth).pixels.reshape(height, width, depth)
    return Picture([pixels], has_alpha=depth % 2 == 0)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    pixels = whole(picture.pixels, encoding.threads)
    height, width, depth = pixels.shape
    sizes = f"WIDTH {width}\nHEIGHT {height}\nDEPTH {depth}\nMAXVAL {white(pixels.dtype):.0f}"
    stream.write(f"P7\n{sizes}\nTUPLTYPE {_KINDS[depth]}\nENDHDR\n".encode())
    stream.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).data)
