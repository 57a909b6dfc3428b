"""The Netpbm formats, read here because Pillow cuts 16-bit colour to 8 bits."""

import re
from typing import BinaryIO

import numpy as np

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.picture import Encoding, Picture, check_size, white
from cnn_cli.io.images.rows import whole

_FIELD = rb"(?:\s|#[^\r\n]*+)++([-+.\deE]+)"
_HEADER = re.compile(rb"P(.)" + _FIELD * 3 + rb"\s")


def read(file: FileOrBytes, max_pixels: int) -> Picture:
    data = contents(file)
    if data[:2] in (b"P1", b"P4"):
        from PIL.PpmImagePlugin import PpmImageFile

        from cnn_cli.io.images.codecs import via_pillow

        return via_pillow.read(data, max_pixels, PpmImageFile)
    header = _HEADER.match(data)
    if not header:
        raise ValueError("its header is incomplete")
    kind, width, height, top = header[1], int(header[2]), int(header[3]), float(header[4])
    if min(width, height) < 1:
        raise ValueError("it has no pixels")
    check_size(height, width, 1, max_pixels)
    shape = (height, width, 3 if kind in b"36F" else 1)
    count, body = height * width * shape[2], data[header.end() :]
    if len(body) < count * (4 if kind in b"Ff" else 1 + (top > 255)) and kind not in b"23":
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
    return Picture([values.reshape(shape).astype(dtype)])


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
