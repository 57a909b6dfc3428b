"""The Netpbm formats, PAM and PFM included. Pillow would cut their 16-bit colour to 8 bits."""

import re
from typing import BinaryIO

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.boundaries import StreamBuffer, pnm_header
from cnn_cli.io.images.picture import Encoding, Picture, check_size, white
from cnn_cli.io.images.rows import whole

_PAM_TYPES = {1: "GRAYSCALE", 2: "GRAYSCALE_ALPHA", 3: "RGB", 4: "RGB_ALPHA"}


def read(file: FileOrBytes, max_pixels: int) -> Picture:
    data = contents(file)
    if data[:2] in (b"P1", b"P4"):
        from PIL.PpmImagePlugin import PpmImageFile

        from cnn_cli.io.images.codecs import via_pillow

        return via_pillow.read(data, max_pixels, PpmImageFile)
    try:
        kind, start, width, height, channels, top = header = pnm_header(StreamBuffer(data))
    except EOFError:
        raise ValueError("its header is incomplete") from None
    if kind == b"7" and (channels not in _PAM_TYPES or b"CMYK" in data[:start]):
        raise CnnError("only grey and RGB are supported in a PAM file", "Save it as TIFF.")
    check_size(height, width, 1, max_pixels)
    shape, count, body = (height, width, channels), height * width * channels, data[start:]
    if len(data) < header.end and kind not in b"23":
        raise ValueError("its end is missing")
    if kind in b"Ff":
        # The scale's sign is the byte order, and rows run upwards.
        values = np.frombuffer(body, "<f4" if top < 0 else ">f4", count)
        return Picture([values.reshape(shape)[::-1].astype(np.float32)])
    dtype = np.dtype(np.uint8 if top < 256 else np.uint16)
    if kind in b"23":
        values = np.array(re.sub(rb"#.*", b"", body).split(), dtype=np.uint32)
        if len(values) != count:
            raise ValueError(f"it has {len(values):,} values, not {count:,}")
    else:
        values = np.frombuffer(body, dtype.newbyteorder(">"), count)
    if not max(values.max(), 1) <= top <= white(dtype):
        raise ValueError(f"its values do not fit its stated maximum of {top:g}")
    if top != white(dtype):
        values = np.rint(values * (white(dtype) / top))
    return Picture([values.reshape(shape).astype(dtype)], has_alpha=channels % 2 == 0)


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    pixels = whole(picture.pixels, encoding.threads)
    height, width, channels = pixels.shape
    if pixels.dtype.kind == "f":
        kind, top, body = "fF"[channels > 1], "-1.0", pixels[::-1].astype("<f4")
    else:
        kind, top = "56"[channels > 1], f"{white(pixels.dtype):.0f}"
        body = pixels.astype(pixels.dtype.newbyteorder(">"))
    stream.write(f"P{kind}\n{width} {height}\n{top}\n".encode())
    stream.write(np.ascontiguousarray(body).data)


def write_pam(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    pixels = whole(picture.pixels, encoding.threads)
    height, width, depth = pixels.shape
    sizes = f"WIDTH {width}\nHEIGHT {height}\nDEPTH {depth}\nMAXVAL {white(pixels.dtype):.0f}"
    stream.write(f"P7\n{sizes}\nTUPLTYPE {_PAM_TYPES[depth]}\nENDHDR\n".encode())
    stream.write(np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">")).data)
