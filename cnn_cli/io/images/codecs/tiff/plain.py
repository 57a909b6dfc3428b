"""TIFF pages copied into a file that has only the tags that decoding needs.

libvips fails on all of libtiff's warnings or on none. Most are about tags, which cameras and
microscopes often write loosely, but some are the only sign that pixels were lost. A plain file
leaves only the second kind.
"""

import struct
from collections.abc import Iterable
from typing import Any

import numpy as np
from tifffile import TIFF

Tags = dict[str, Any]
"""By name: bytes, or one or more numbers."""

_BYTES, _DOUBLE, _LONG8 = 7, 12, 16
_COPIED = ("FillOrder", "InkSet", "ColorMap", "YCbCrSubSampling")
_OF_COMPRESSION = {3: "T4Options", 4: "T6Options", 7: "JPEGTables"}
_RATIOS = ("YCbCrCoefficients", "ReferenceBlackWhite")


def plain_file(pages: Iterable[tuple[Tags, list[bytes]]], order: str = "<") -> bytes:
    """A BigTIFF of pages, given the tags of each and its strips or tiles."""
    parts, end = [(b"II" if order == "<" else b"MM") + struct.pack(f"{order}3H", 43, 8, 0)], 8
    for tags, segments in pages:
        kind, sizes = "Tile" if "TileWidth" in tags else "Strip", list(map(len, segments))
        # First comes the link to this page's directory, then its pixels, then its long values.
        *offsets, end = np.cumsum([end + 8, *sizes]).tolist()
        tags = tags | {f"{kind}Offsets": offsets, f"{kind}ByteCounts": sizes}
        entries, values = [], []
        for code, value in sorted((TIFF.TAGS[name], value) for name, value in tags.items()):
            kind_code, count, data = _encoded(value, order)
            if len(data) > 8:
                values.append(data)
                data, end = struct.pack(f"{order}Q", end), end + len(data)
            entries.append(struct.pack(f"{order}HHQ8s", code, kind_code, count, data))
        link, length = struct.pack(f"{order}Q", end), struct.pack(f"{order}Q", len(entries))
        parts += [link, *segments, *values, length, *entries]
        end += 8 + 20 * len(entries)
    return b"".join([*parts, bytes(8)])


def _encoded(value: Any, order: str) -> tuple[int, int, bytes]:
    if isinstance(value, bytes):
        return _BYTES, len(value), value
    numbers = np.ravel(value)
    kind, dtype = (_DOUBLE, "f8") if numbers.dtype.kind == "f" else (_LONG8, "u8")
    return kind, numbers.size, numbers.astype(order + dtype).tobytes()


def decoding_tags(page: Any) -> Tags:
    """The tags needed to decompress a page, without those that say what its samples mean."""
    tags = {
        "ImageWidth": page.imagewidth,
        "ImageLength": page.imagelength,
        "BitsPerSample": page.bitspersample,
        "Compression": page.compression,
        "SamplesPerPixel": page.samplesperpixel,
        "PlanarConfiguration": page.planarconfig,
        "SampleFormat": page.sampleformat,
    }
    if page.is_tiled:
        tags |= {"TileWidth": page.tilewidth, "TileLength": page.tilelength}
    else:
        tags["RowsPerStrip"] = strip_rows(page)
    if (method := predictor(page)) > 1:
        tags["Predictor"] = method
    for name in (*_COPIED, _OF_COMPRESSION.get(page.compression)):
        if name and (value := page.tags.valueof(name)) is not None:
            tags[name] = value
    return tags | {name: value for name in _RATIOS if (value := ratios(page, name)) is not None}


def predictor(page: Any) -> int:
    """libtiff ignores the tag unless the compression is LZW, Deflate, LZMA or Zstandard."""
    return page.predictor if page.compression in (5, 8, 32946, 34925, 50000) else 1


def orientation(page: Any) -> int:
    value = page.tags.valueof("Orientation", 1)
    return value[0] if isinstance(value, bytes | tuple) else int(value)


def strip_rows(page: Any) -> int:
    return min(page.rowsperstrip or page.imagelength, page.imagelength)


def ratios(page: Any, name: str) -> np.ndarray | None:
    if (tag := page.tags.get(name)) is None:
        return None
    values = np.array(tag.value, float)
    return values[::2] / np.maximum(values[1::2], 1) if len(values) == 2 * tag.count else values


def segments(page: Any) -> list[bytes]:
    """The page's strips or tiles, still compressed."""
    stream, found = page.parent.filehandle, []
    for start, length in extents(page):
        stream.seek(start)
        found.append(stream.read(length))
    return found


def extents(page: Any) -> list[tuple[int, int]]:
    """Where each strip or tile starts, and its length."""
    starts, lengths = page.dataoffsets, page.databytecounts
    # Some programs give a lone strip no length, or a wrong one if it is not compressed.
    if len(starts) == 1 and not page.is_tiled:
        if page.compression == 1 and not page.is_subsampled:
            row = page.imagewidth * page.samplesperpixel * page.bitspersample
            lengths = [-(-row // 8) * page.imagelength]
        elif not any(lengths):
            lengths = [page.parent.filehandle.size - starts[0]]
    return list(zip(starts, lengths, strict=False))
