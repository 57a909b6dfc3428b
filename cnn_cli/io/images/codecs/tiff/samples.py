"""The samples of a TIFF page that libvips cannot read: any number of bits, in any layout.

The strips or tiles are decompressed as if they were rows of grey bytes, and unpacked here.
"""

from io import BytesIO
from typing import Any

import numpy as np
from tifffile import COMPRESSION, PLANARCONFIG, SAMPLEFORMAT

from cnn_cli.io.images.codecs import via_vips
from cnn_cli.io.images.codecs.tiff.plain import plain_file, predictor, segments, strip_rows
from cnn_cli.io.images.picture import MAX_PIXELS, check_size, white
from cnn_cli.io.images.rows import whole

DEFLATE = (COMPRESSION.ADOBE_DEFLATE, COMPRESSION.DEFLATE, COMPRESSION.PIXTIFF)
_ONLY_IN_PILLOW = (COMPRESSION.LZMA, COMPRESSION.ZSTD)
BYTEWISE = (COMPRESSION.NONE, COMPRESSION.LZW, COMPRESSION.PACKBITS, *DEFLATE, *_ONLY_IN_PILLOW)
"""The compressions that work on bytes, whatever the layout of the pixels."""
_BATCH_BYTES = 1 << 24
_DIFFERENCES, _BYTE_DIFFERENCES = 2, 3


def vips_decompresses(page: Any) -> bool:
    if page.compression == COMPRESSION.LZW:
        # Before TIFF 5, codes were packed from the other end of each byte.
        page.parent.filehandle.seek(page.dataoffsets[0])
        return page.parent.filehandle.read(1) != b"\0"
    return page.compression not in (*_ONLY_IN_PILLOW, COMPRESSION.PIXTIFF)


def read_samples(page: Any, max_pixels: int) -> np.ndarray:
    """HxWxC, as they are stored."""
    planes = page.samplesperpixel if page.planarconfig == PLANARCONFIG.SEPARATE else 1
    height, width, channels = page.imagelength, page.imagewidth, page.samplesperpixel // planes
    rows, columns = (
        (page.tilelength, page.tilewidth) if page.is_tiled else (strip_rows(page), width)
    )
    down, across = -(-height // rows), -(-width // columns)
    # Tiles overhang the picture, by any amount that the file likes.
    if page.is_tiled:
        check_size(down * rows, across * columns, -(-page.samplesperpixel // 4), max_pixels)
    compressed, count = segments(page), down * across
    if len(compressed) < planes * count:
        raise ValueError("some of its strips are missing")
    row_bytes = -(-columns * channels * page.bitspersample // 8)
    step = max(_BATCH_BYTES // (rows * row_bytes), 1)
    found = []
    for plane in range(planes):
        own, parts = compressed[plane * count :][:count], []
        for first in range(0, count, step):
            batch = own[first : first + step]
            length = len(batch) * rows
            length = length if page.is_tiled else min(length, height - first * rows)
            data = _decompressed(page, batch, rows, (length, row_bytes))
            parts.append(_unpacked(page, data, columns, channels))
        tiles = np.concatenate(parts).reshape(
            down if across > 1 else 1, across, -1, columns, channels
        )
        found.append(tiles.swapaxes(1, 2).reshape(-1, across * columns, channels)[:height, :width])
    return np.concatenate(found, axis=2)


def at_full_scale(samples: np.ndarray, bits: int) -> np.ndarray:
    """Unsigned samples of under 16 bits, stretched so that white is their type's greatest value."""
    if samples.dtype.kind != "u" or bits in (8, 16) or bits > 16:
        return samples
    return np.rint(np.linspace(0, white(samples.dtype), 2**bits)).astype(samples.dtype)[samples]


def _decompressed(page: Any, batch: list[bytes], rows: int, shape: tuple[int, int]) -> np.ndarray:
    tags = {
        "ImageLength": shape[0],
        "ImageWidth": shape[1],
        "RowsPerStrip": rows,
        "BitsPerSample": 8,
        "PhotometricInterpretation": 1,
        "Compression": DEFLATE[0] if page.compression in DEFLATE else page.compression,
        "FillOrder": page.fillorder,
    }
    file = plain_file([(tags, batch)])
    if page.compression in DEFLATE or vips_decompresses(page):
        return whole(via_vips.read(file, 8 * MAX_PIXELS, "tiffload").pixels)[..., 0]
    from PIL.TiffImagePlugin import TiffImageFile

    return np.asarray(TiffImageFile(BytesIO(file)))


def _unpacked(page: Any, data: np.ndarray, columns: int, channels: int) -> np.ndarray:
    bits, order, shape = page.bitspersample, page.parent.byteorder, (len(data), columns, channels)
    size = next(size for size in (1, 2, 4, 8) if bits <= 8 * size)
    if predictor(page) == _BYTE_DIFFERENCES:
        # A row holds every value's first byte, then every second byte, and so on.
        data = data.reshape(len(data), -1, channels).cumsum(axis=1, dtype=np.uint8)
        data, order = data.reshape(len(data), size, -1).swapaxes(1, 2), ">"
    if bits == 8 * size:
        values = np.ascontiguousarray(data).view(f"{order}u{size}").astype(f"u{size}")
    else:
        digits = np.unpackbits(data, axis=1, count=columns * channels * bits).reshape(-1, bits)
        # Whole bytes follow the file's order; other sizes are packed from the highest bit.
        if bits == 24 and order == "<":
            digits = digits.reshape(-1, 3, 8)[:, ::-1].reshape(-1, bits)
        values = np.zeros(len(digits), f"u{size}")
        for digit in digits.T:
            values = values << 1 | digit
    values = values.reshape(shape)
    if predictor(page) == _DIFFERENCES:
        values = values.cumsum(axis=1, dtype=values.dtype)
    kind = {SAMPLEFORMAT.INT: "i", SAMPLEFORMAT.IEEEFP: "f"}.get(page.sampleformat, "u")
    return values.view(f"{kind}{size}")
