"""Where a picture's bytes end, found from its structure without decoding it or reading past it."""

import re
import struct
from collections.abc import Callable
from contextlib import suppress
from io import BytesIO
from math import inf
from typing import Any, NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import PIECE_BYTES

_LONGEST_MATCH = 64

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
"""Not a stuffed zero, a restart marker or a fill byte, all of which occur among the pixels."""
_JPEG_START, _JPEG_END = 0xD8, 0xD9
_JPEG_SIZES = set(range(0xC0, 0xD0)) - {0xC4, 0xC8, 0xCC}
_JFIF, _EXIF_OR_XMP, _MPF, _COMMENT = 0xE0, 0xE1, 0xE2, 0xFE
_MPF_INDEX = 0xB002
_MOST_PADDING, _MOST_APPENDED = 512, 256

_TIFF_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8), 1))
_TIFF_INTEGERS = {2: "H", 4: "I", 8: "Q"}
_TIFF_PIXELS = {273: 279, 324: 325}
"""The tags of the offsets and lengths of strips, and of tiles."""
_TIFF_LINKS = (330, 34665, 34853, 40965)
"""The tags that lead to further directories: sub-pictures, EXIF, GPS and interoperability."""


class StreamBuffer:
    """A stream's unread start. Asking for more than it will ever hold raises EOFError."""

    def __init__(self, stream: Any, name: str, limit: float = inf) -> None:
        self.stream, self.name, self.limit = stream, name, limit
        self.data = bytearray()
        self.received: list[bytes] | None = None
        """If this is a list, all that arrives is added to it."""
        self._skipped = 0

    def need(self, count: int) -> int:
        while len(self.data) < count:
            if len(self.data) + self._skipped > self.limit:
                raise CnnError(
                    f"{self.name} carries over {self.limit:,} bytes", "Save it as a file."
                )
            # Unlike read, read1 does not wait for more than has arrived.
            if not (piece := self.stream.read1(PIECE_BYTES)):
                raise EOFError
            self.data += piece
            if self.received is not None:
                self.received.append(piece)
        return count

    def read(self, start: int, count: int) -> bytes:
        return bytes(self.data[start : self.need(start + count)])

    def unpack(self, layout: str, start: int) -> tuple[Any, ...]:
        self.need(start + struct.calcsize(layout))
        return struct.unpack_from(layout, self.data, start)

    def find(self, pattern: re.Pattern[bytes] | bytes, start: int) -> int:
        while not (found := re.compile(pattern).search(self.data, start)):
            start = max(start, len(self.data) - _LONGEST_MATCH)
            self.need(len(self.data) + 1)
        return found.start()

    def skip_to(self, pattern: re.Pattern[bytes]) -> None:
        while not (found := pattern.search(self.data)):
            self._skipped += max(len(self.data) - _LONGEST_MATCH, 0)
            del self.data[:-_LONGEST_MATCH]
            self.need(len(self.data) + 1)
        del self.data[: found.start()]

    def to_end(self) -> int:
        with suppress(EOFError):
            while True:
                self.need(len(self.data) + 1)
        return len(self.data)

    def take(self, count: int) -> bytes:
        taken, self._skipped = bytes(memoryview(self.data)[:count]), 0
        del self.data[:count]
        return taken


def picture_end(buffer: StreamBuffer, format: str) -> int:
    """A picture that is cut short or malformed runs to the end, and its decoder says why."""
    with suppress(EOFError, ValueError, KeyError, OverflowError, struct.error):
        return buffer.need(_ENDS.get(format, _pnm_end)(buffer))
    return buffer.to_end()


class JpegFile(NamedTuple):
    length: int
    size: tuple[int, ...]
    markers: set[int]
    appended: list[int]
    """The lengths of the pictures that it says follow it: a gain map, a preview, a second view."""

    def owns(self, other: "JpegFile", after_trailer: bool) -> bool:
        """Whether a JPEG that comes later is a part of this photo, and so not a frame."""
        for length in self.appended:
            if 0 <= length - other.length < _MOST_PADDING and not other.appended:
                self.appended.remove(length)
                return True
        # Cameras also append previews that nothing announces, but those are not files of their own.
        is_file = not after_trailer and other.markers & {_JFIF, _EXIF_OR_XMP, _COMMENT}
        is_smaller = sorted(other.size) < sorted(self.size)
        return _EXIF_OR_XMP in self.markers and is_smaller and not is_file


def walk_jpeg(buffer: StreamBuffer) -> JpegFile:
    """Segments are stepped over by their lengths, since EXIF holds a whole JPEG as a thumbnail."""
    place, markers = 2, set[int]()
    size: tuple[int, ...] = ()
    by_mpf: list[int] = []
    by_xmp: list[int] = []
    with suppress(EOFError):
        while True:
            place = buffer.find(_JPEG_MARKER, place)
            if (marker := buffer.data[place + 1]) in (_JPEG_START, _JPEG_END):
                appended = (by_mpf or by_xmp)[:_MOST_APPENDED]
                return JpegFile(place + 2 * (marker == _JPEG_END), size, markers, appended)
            markers.add(marker)
            body = buffer.read(place + 4, max(buffer.unpack(">H", place + 2)[0] - 2, 0))
            place += 4 + len(body)
            if marker in _JPEG_SIZES:
                size = int.from_bytes(body[1:3]), int.from_bytes(body[3:5])
            elif marker == _MPF and body.startswith(b"MPF\0"):
                by_mpf += _mpf_lengths(body[4:])
            elif marker == _EXIF_OR_XMP:
                by_xmp += map(int, re.findall(rb'Item:Length(?:="|>)([1-9]\d{0,11})', body))
    return JpegFile(buffer.to_end(), size, markers, [])


def _mpf_lengths(index: bytes) -> list[int]:
    """A Multi-Picture index is laid out as a TIFF, with 16 bytes for each picture."""
    with suppress(EOFError, KeyError, struct.error):
        tiff = _Tiff(buffer := StreamBuffer(BytesIO(index), "MPF"))
        start, count, _ = tiff.directory(tiff.first)[0][_MPF_INDEX]
        return list(buffer.unpack(f"{tiff.order}{count // 4}I", start)[5::4])
    return []


class _Tiff:
    def __init__(self, buffer: StreamBuffer) -> None:
        self.buffer, self.order = buffer, "<" if buffer.read(0, 2) == b"II" else ">"
        is_big = b"+" in buffer.read(2, 2)
        self.counter, self.offset, self.width = ("Q", "Q", 8) if is_big else ("H", "I", 4)
        self.first = self.number(self.offset, self.width)

    def number(self, kind: str, place: int) -> int:
        return self.buffer.unpack(self.order + kind, place)[0]

    def numbers(self, start: int, count: int, width: int) -> tuple[int, ...]:
        return self.buffer.unpack(f"{self.order}{count}{_TIFF_INTEGERS[width]}", start)

    def directory(self, place: int) -> tuple[dict[int, tuple[int, int, int]], int]:
        """The start, count and width of each tag's values, and the place of the next link."""
        tags, entries = {}, self.number(self.counter, place)
        place += struct.calcsize(self.counter)
        for _ in range(entries):
            tag, kind, count = self.buffer.unpack(f"{self.order}HH{self.offset}", place)
            start, width = place + 4 + self.width, _TIFF_TYPE_BYTES.get(kind, 0)
            place = start + self.width
            start = self.number(self.offset, start) if count * width > self.width else start
            tags[tag] = start, count, width
        return tags, place


def _tiff_end(buffer: StreamBuffer) -> int:
    """A TIFF has no mark at its end, so it is the furthest place that anything points to."""
    tiff, end, work = _Tiff(buffer), 0, 0
    waiting, seen = [tiff.first], {0}
    while waiting:
        if (place := waiting.pop()) in seen:
            continue
        seen.add(place)
        tags, link = tiff.directory(place)
        lists = {t: tiff.numbers(*tags[t]) for t in (*_TIFF_LINKS, *_TIFF_PIXELS) if t in tags}
        waiting += [tiff.number(tiff.offset, link)]
        waiting += [each for tag in _TIFF_LINKS for each in lists.get(tag, ())]
        ends = [link + tiff.width, *(start + count * size for start, count, size in tags.values())]
        for tag in lists.keys() & _TIFF_PIXELS:
            strips = list(zip(lists[tag], tiff.numbers(*tags[_TIFF_PIXELS[tag]]), strict=True))
            if any(start and not length for start, length in strips):
                raise ValueError("a strip's length is left for the decoder to find")
            ends += map(sum, strips)
        end, work = max(end, *ends), work + len(tags) + sum(map(len, lists.values()))
        if work > len(buffer.data):
            raise ValueError("its directories overlap, and walking them would take quadratic time")
    if not end:
        raise ValueError("it has no directory")
    return end


def _png_end(buffer: StreamBuffer) -> int:
    place, kind = 8, b""
    while kind != b"IEND":
        length, kind = buffer.unpack(">I4s", place)
        if not kind.isalpha():
            break
        place += 12 + length
    return place


def _webp_end(buffer: StreamBuffer) -> int:
    return 8 + buffer.unpack("<I", 4)[0]


def _bmp_end(buffer: StreamBuffer) -> int:
    """Some programs leave the file's stated length 0, or leave its header out of it."""
    length, start, header = buffer.unpack("<I4xII", 2)
    width, height, bits = buffer.unpack("<HH2xH" if header == 12 else "<ii2xH", 18)
    compression, packed = buffer.unpack("<II", 30) if header >= 40 else (0, 0)
    if compression in (0, 3, 6):
        packed = (width * bits + 31) // 32 * 4 * abs(height)
    if packed <= 0 and length <= start:
        raise ValueError("it states no length")
    return max(length, start + packed)


def _boxes_end(buffer: StreamBuffer) -> int:
    """An AVIF or HEIC file is known to have ended only when the next begins."""
    place = 0
    while True:
        length, kind = buffer.unpack(">I4s", place)
        if place and kind == b"ftyp":
            return place
        length = buffer.unpack(">Q", place + 8)[0] if length == 1 else length
        if length < 8:
            raise ValueError("a box runs to the end")
        place += length


def gif_screen_end(buffer: StreamBuffer) -> int:
    return 13 + _palette_bytes(buffer.read(10, 1)[0])


def gif_blocks_end(buffer: StreamBuffer, place: int) -> int:
    while (kind := buffer.read(place, 1)) != b";":
        place += 1
        if kind == b",":
            place += 9 + _palette_bytes(buffer.read(place + 8, 1)[0])
        if kind in b",!":
            # One byte, then pieces that each start with their length; the last is empty.
            place += 1
            while length := buffer.read(place, 1)[0]:
                place += 1 + length
            place += 1
    return place + 1


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 128 else 0


def _pnm_end(buffer: StreamBuffer) -> int:
    kind = buffer.read(1, 1)
    if kind in b"123":
        # Numbers in text run up to the next picture.
        place = 2
        while buffer.read(place := buffer.find(rb"[#P]", place), 1) == b"#":
            place = buffer.find(rb"[\r\n]", place)
        return place
    fields: list[bytes] = []
    place = 2
    while len(fields) < (2 if kind == b"4" else 3):
        start = buffer.find(rb"\S", place)
        if buffer.data[start] == ord("#"):
            place = buffer.find(rb"[\r\n]", start)
        else:
            place = buffer.find(rb"[\s#]", start)
            fields.append(buffer.read(start, place - start))
    width, height = int(fields[0]), int(fields[1])
    if min(width, height) < 1:
        raise ValueError("it has no pixels")
    if kind == b"4":
        return place + 1 + (width + 7) // 8 * height
    sample_bytes = 4 if kind in b"Ff" else 1 + (float(fields[2]) > 255)
    return place + 1 + width * height * (3 if kind in b"6F" else 1) * sample_bytes


def pam_header(buffer: StreamBuffer) -> tuple[int, int, int, int, int]:
    """Where the pixels start, and their width, height, channels and greatest value."""
    start = buffer.find(rb"\n", buffer.find(rb"\nENDHDR", 0) + 1) + 1
    fields = dict(re.findall(rb"(?m)^[ \t]*+(\w++)[ \t]++(\d++)", buffer.read(0, start)))
    names = b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL"
    width, height, depth, top = sizes = [int(fields.get(name, 0)) for name in names]
    if not all(sizes):
        raise ValueError("its header is incomplete")
    return start, width, height, depth, top


def _pam_end(buffer: StreamBuffer) -> int:
    start, width, height, depth, top = pam_header(buffer)
    return start + width * height * depth * (1 + (top > 255))


_ENDS: dict[str, Callable[[StreamBuffer], int]] = {
    "png": _png_end,
    "tiff": _tiff_end,
    "webp": _webp_end,
    "gif": lambda buffer: gif_blocks_end(buffer, gif_screen_end(buffer)),
    "bmp": _bmp_end,
    "pam": _pam_end,
    "avif": _boxes_end,
    "heic": _boxes_end,
}
