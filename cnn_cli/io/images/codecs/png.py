"""PNG: mostly read by libvips, but written here, so that strips are deflated in parallel."""

import struct
import zlib
from collections.abc import Iterator
from contextlib import suppress
from dataclasses import replace
from itertools import count
from typing import BinaryIO

import numpy as np
from isal import isal_zlib

from cnn_cli.io.files.contents import FileOrBytes
from cnn_cli.io.images.codecs.exif import with_exif
from cnn_cli.io.images.codecs.png_chunks import SIGNATURE, chunk, read_chunks
from cnn_cli.io.images.codecs.profiles import profile_for, profile_of_chromaticities
from cnn_cli.io.images.picture import MILLIMETRES_PER_INCH, Encoding, Picture, check_size
from cnn_cli.io.images.rows import Pixels, each_strip, interleaved

SMALL_BYTES = 1 << 20

_COLOUR_CHUNKS = (b"cICP", b"sRGB", b"gAMA", b"cHRM")
_PLAIN_CHUNKS = {*b"IHDR IDAT IEND pHYs bKGD tIME tEXt iTXt zTXt".split(), *_COLOUR_CHUNKS}
_COLOUR_TYPES = {1: 0, 2: 4, 3: 2, 4: 6}
_PLAIN_MODES = {
    bytes([8, _COLOUR_TYPES[len(mode)], 0, 0, 0]): mode for mode in ("L", "LA", "RGB", "RGBA")
}
"""By the header's last bytes: 8 bits, no palette, not interlaced."""
_NONE, _SUB, _UP = range(3)
_INCHES_PER_METRE = 1000 / MILLIMETRES_PER_INCH
_ZLIB_HEADER = b"\x78\x01"
_LEVEL = 2
_FIXED_ONE = 100_000
_TRIAL_BYTES = 12_000
_LONGEST_DELAY = 65535


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    chunks: dict[bytes, bytes] = {}
    parts = []
    in_memory = isinstance(file, bytes) and len(file) <= SMALL_BYTES
    for kind, body in read_chunks(file, with_pixels=in_memory):
        chunks[kind] = body
        if kind == b"IDAT":
            parts.append(body)
        if kind == b"IHDR":
            check_size(int.from_bytes(body[4:8]), int.from_bytes(body[:4]), 1, max_pixels)
    is_plain = in_memory and next(iter(chunks)) == b"IHDR" and chunks.keys() <= _PLAIN_CHUNKS
    picture = _read_small(chunks[b"IHDR"], b"".join(parts)) if is_plain else None
    if picture is None:
        from cnn_cli.io.images.codecs import via_vips

        picture = via_vips.read(file, max_pixels, "pngload")
    if b"acTL" in chunks:
        from cnn_cli.io.images.codecs.apng import animate

        picture = animate(picture, file, max_pixels, first_only)
    # Without a unit, the chunk gives only the pixels' shape.
    across, down, unit = struct.unpack_from(">IIB", chunks.get(b"pHYs", b"").ljust(9, b"\0"))
    has_dpi = unit == 1 and across and down
    dpi = (down / _INCHES_PER_METRE, across / _INCHES_PER_METRE) if has_dpi else None
    kinds = _COLOUR_CHUNKS + (b"iCCP",) * bool(picture.profile)
    colours = tuple((kind, chunks[kind]) for kind in kinds if kind in chunks)
    picture = replace(picture, dpi=dpi, colour_chunks=colours, profile=_profile(picture, chunks))
    if b"eXIf" not in chunks:
        return picture
    turned = with_exif(picture, chunks[b"eXIf"])
    # The chunks outrank EXIF even where they say sRGB.
    return replace(turned, profile=picture.profile) if colours else turned


def _profile(picture: Picture, chunks: dict[bytes, bytes]) -> bytes | None:
    """What the chunks say of the colours, in PNG's order of precedence."""
    is_grey = picture.pixels.shape[2] < 3
    if len(codes := chunks.get(b"cICP", b"")) == 4:
        return profile_for(codes[0], codes[1], is_grey, is_narrow=not codes[3])
    if picture.profile or b"sRGB" in chunks or not chunks.keys() & {b"gAMA", b"cHRM"}:
        return picture.profile
    power, points = int.from_bytes(chunks.get(b"gAMA", b"")[:4]), None
    if len(chunks.get(b"cHRM", b"")) == 32:
        numbers = [each / _FIXED_ONE for each in struct.unpack(">8I", chunks[b"cHRM"])]
        points = (*numbers[2:], *numbers[:2])
    return profile_of_chromaticities(points, _FIXED_ONE / power if power else None, is_grey)


def _read_small(header: bytes, deflated: bytes) -> Picture | None:
    """An ordinary 8-bit picture, on which libvips would spend as long starting as decoding.

    Anything else, damage included, is left to libvips.
    """
    if (mode := _PLAIN_MODES.get(header[8:])) is None:
        return None
    width, height = struct.unpack_from(">II", header)
    size = height * (1 + width * len(mode))
    if not (width and 0 < size <= SMALL_BYTES):
        return None
    from PIL import Image

    inflater = isal_zlib.decompressobj()
    with suppress(isal_zlib.error, ValueError):  # type: ignore[arg-type]
        lines = inflater.decompress(deflated, size + 1)
        if inflater.eof and len(lines) == size:
            # Pillow undoes the filters only while it inflates, which is quick on stored blocks.
            image = Image.frombytes(mode, (width, height), zlib.compress(lines, 0), "zip", mode)
            return Picture([np.asarray(image).reshape(height, width, -1)], "A" in mode)
    return None


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    pixels = picture.pixels
    height, width, channels = pixels.shape
    header = struct.pack(">IIBB3x", width, height, 8 * pixels.itemsize, _COLOUR_TYPES[channels])
    chunks = [(b"IHDR", header), *picture.colour_chunks]
    if picture.profile and not picture.colour_chunks:
        chunks.append((b"iCCP", b"ICC\0\0" + isal_zlib.compress(picture.profile)))
    if picture.dpi:
        down, across = (round(dots * _INCHES_PER_METRE) for dots in picture.dpi)
        chunks.append((b"pHYs", struct.pack(">IIB", across, down, 1)))
    stream.write(SIGNATURE + b"".join(chunk(*each) for each in chunks))
    if len(picture.frames) > 1:
        stream.writelines(_animation(picture, encoding.threads))
    else:
        stream.writelines(chunk(b"IDAT", part) for part in _deflate(pixels, encoding.threads))
    stream.write(chunk(b"IEND"))


def _animation(picture: Picture, threads: int) -> Iterator[bytes]:
    from cnn_cli.io.images.codecs.apng import CONTROL, Control

    yield chunk(b"acTL", struct.pack(">II", len(picture.frames), picture.plays))
    sequence, (height, width) = count(), picture.pixels.shape[:2]
    for index, (frame, delay) in enumerate(zip(picture.frames, picture.timing, strict=True)):
        ticks = (delay, 1000) if delay <= _LONGEST_DELAY else (round(delay / 1000), 1)
        yield chunk(b"fcTL", CONTROL.pack(*Control(next(sequence), width, height, 0, 0, *ticks)))
        for part in _deflate(frame, threads):
            numbered = next(sequence).to_bytes(4) + part if index else part
            yield chunk(b"fdAT" if index else b"IDAT", numbered)


def _deflate(pixels: Pixels, threads: int) -> Iterator[bytes]:
    """One zlib stream, joined from strips that are each deflated alone and end on a whole byte."""
    pixel_bytes = pixels.shape[2] * pixels.itemsize

    def strip(top: int, values: np.ndarray) -> tuple[np.ndarray, bytes, bool]:
        rows = interleaved(values, values.dtype.newbyteorder(">"))
        rows = rows.reshape(len(rows), -1).view(np.uint8)
        lines = _filtered(rows, _best_filter(rows, pixel_bytes), pixel_bytes)
        deflater = isal_zlib.compressobj(_LEVEL, wbits=-15)
        is_last = top + len(rows) == len(pixels)
        deflated = deflater.compress(lines.data)
        ending = deflater.flush(isal_zlib.Z_FINISH if is_last else isal_zlib.Z_SYNC_FLUSH)
        return lines, b"".join([b"" if top else _ZLIB_HEADER, deflated, ending]), is_last

    checksum = 1
    for lines, deflated, is_last in each_strip(pixels, strip, threads):
        checksum = isal_zlib.adler32(lines.data, checksum)
        yield deflated + checksum.to_bytes(4) if is_last else deflated


def _best_filter(rows: np.ndarray, pixel_bytes: int) -> int:
    """Edges deflate best unfiltered and blurs as differences, so a few rows are tried each way."""
    count = max(min(_TRIAL_BYTES // rows.shape[1], len(rows) // 16), 2)
    sample = rows[max(len(rows) - count - 1, 0) // 2 :][: count + 1]
    sample = sample[:, max(rows.shape[1] - _TRIAL_BYTES // 2, 0) // 2 :][:, : _TRIAL_BYTES // 2]

    def size(kind: int) -> int:
        return len(isal_zlib.compress(_filtered(sample, kind, pixel_bytes)[-count:].data, 1))

    return min(_NONE, _SUB, _UP, key=size)


def _filtered(rows: np.ndarray, kind: int, pixel_bytes: int) -> np.ndarray:
    """Each row, after a byte for its filter. The first cannot refer to the strip above."""
    lines = np.empty((len(rows), rows.shape[1] + 1), np.uint8)
    lines[:, 0] = kind
    if kind == _NONE:
        lines[:, 1:] = rows
        return lines
    if kind == _UP:
        np.subtract(rows[1:], rows[:-1], out=lines[1:, 1:])
    sideways = slice(1 if kind == _UP else None)
    rows, part = rows[sideways], lines[sideways]
    part[:, 0], part[:, 1 : 1 + pixel_bytes] = _SUB, rows[:, :pixel_bytes]
    np.subtract(rows[:, pixel_bytes:], rows[:, :-pixel_bytes], out=part[:, 1 + pixel_bytes :])
    return lines
