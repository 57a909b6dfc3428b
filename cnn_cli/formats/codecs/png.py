"""PNG: read by libvips (Pillow if animated), and written here, since deflating costs most."""

import struct
from collections.abc import Iterator
from dataclasses import replace

import numpy as np
from isal import isal_zlib

from cnn_cli.errors import CnnError
from cnn_cli.formats.codecs import via_vips
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.threads import in_order

_SIGNATURE = b"\x89PNG\r\n\x1a\n"
_COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_NONE, _SUB, _UP = range(3)
_INCHES_PER_METRE = 1000 / via_vips.MILLIMETRES_PER_INCH
_ZLIB_HEADER = b"\x78\x01"
_LEVEL = 2
STRIP_BYTES = 1 << 19


def read(data: bytes, max_pixels: int) -> Picture:
    chunks = dict(_chunks(data))
    if b"acTL" not in chunks:
        # libpng warns of harmless things, such as a well-known faulty sRGB profile.
        picture = via_vips.read(data, max_pixels, "pngload", fail_on="error")
    elif chunks[b"IHDR"][8] == 16:
        raise CnnError("animated PNG is read only at 8 bits", "Save its frames as a TIFF stack.")
    else:
        from cnn_cli.formats.codecs import via_pillow

        picture = via_pillow.read(data, max_pixels, "PNG")
    dpi = picture.dpi
    if (density := chunks.get(b"pHYs")) and not density[8]:
        dpi = None  # The chunk gives only the pixels' shape.
    colours = tuple((kind, bytes(chunks[kind])) for kind in _COLOUR_CHUNKS if kind in chunks)
    return replace(picture, dpi=dpi, colour_chunks=colours)


def _chunks(data: bytes) -> Iterator[tuple[bytes, memoryview]]:
    """Each chunk, once its checksum holds; libvips does not look at checksums."""
    view, start, kind = memoryview(data), len(_SIGNATURE), b""
    if not data.startswith(_SIGNATURE):
        raise ValueError("its signature is wrong")
    while kind != b"IEND":
        end = start + 8 + int.from_bytes(view[start : start + 4])
        if end + 4 > len(data):
            raise ValueError("its end is missing")
        kind = data[start + 4 : start + 8]
        if isal_zlib.crc32(view[start + 4 : end]) != int.from_bytes(view[end : end + 4]):
            raise ValueError("a checksum is wrong")
        yield kind, view[start + 8 : end]
        start = end + 4


def write(picture: Picture, encoding: Encoding) -> bytes:
    if len(picture.frames) > 1:
        from cnn_cli.formats.codecs import via_pillow

        return via_pillow.write(picture, "PNG")
    pixels = picture.pixels
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels])
    chunks = [(b"IHDR", header), *picture.colour_chunks]
    if picture.profile:
        chunks = [chunk for chunk in chunks if chunk[0] != b"sRGB"]
        chunks.append((b"iCCP", b"ICC\0\0" + isal_zlib.compress(picture.profile)))
    if picture.dpi:
        down, across = (round(dots * _INCHES_PER_METRE) for dots in picture.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", across, down, 1)))
    chunks += [(b"IDAT", part) for part in _deflate(pixels, encoding.threads)]
    chunks.append((b"IEND", b""))
    parts = [_SIGNATURE]
    for kind, body in chunks:
        checksum = isal_zlib.crc32(body, isal_zlib.crc32(kind))
        parts += [len(body).to_bytes(4), kind, body, checksum.to_bytes(4)]
    return b"".join(parts)


def _deflate(pixels: np.ndarray, threads: int) -> Iterator[bytes]:
    """One zlib stream, of strips that are deflated apart and end on a whole byte."""
    height, pixel_bytes = len(pixels), pixels[0, 0].nbytes
    rows = np.ascontiguousarray(pixels, pixels.dtype.newbyteorder(">"))
    rows = rows.reshape(height, -1).view(np.uint8)
    step = max(STRIP_BYTES // rows.shape[1], 1)

    def strip(top: int) -> tuple[np.ndarray, bytes]:
        bottom = min(top + step, height)

        def trial(kind: int) -> int:
            sample = _filtered(rows, max(bottom - 4, top), bottom, kind, pixel_bytes)
            return len(isal_zlib.compress(sample.data, _LEVEL))

        # Edges deflate best unfiltered and blurs as differences, so a few rows are tried each way.
        filtered = _filtered(rows, top, bottom, min(_NONE, _SUB, _UP, key=trial), pixel_bytes)
        deflater = isal_zlib.compressobj(_LEVEL, wbits=-15)
        ending = isal_zlib.Z_FINISH if bottom == height else isal_zlib.Z_SYNC_FLUSH
        return filtered, deflater.compress(filtered.data) + deflater.flush(ending)

    checksum = 1
    yield _ZLIB_HEADER
    for filtered, deflated in in_order(strip, range(0, height, step), threads):
        checksum = isal_zlib.adler32(filtered.data, checksum)
        yield deflated
    yield checksum.to_bytes(4)


def _filtered(rows: np.ndarray, top: int, bottom: int, kind: int, pixel_bytes: int) -> np.ndarray:
    lines = np.empty((bottom - top, rows.shape[1] + 1), np.uint8)
    lines[:, 0], lines[:, 1:] = kind, rows[top:bottom]
    if kind == _SUB:
        lines[:, 1 + pixel_bytes :] -= rows[top:bottom, :-pixel_bytes]
    elif kind == _UP:
        first = max(top, 1)
        lines[first - top :, 1:] -= rows[first - 1 : bottom - 1]
    return lines.reshape(-1)
