"""Walking the structure of picture files without decoding them, chiefly to find where one ends.

Nothing past that end is waited for, so the frames in a pipe are handled as they arrive.
"""

import re
import struct
from collections.abc import Callable, Iterator
from contextlib import suppress
from io import BytesIO
from math import inf
from typing import Any, BinaryIO, NamedTuple

from cnn_cli.io.files.contents import PIECE_BYTES, check_piped_length
from cnn_cli.io.images.codecs.jpeg_segments import COMMENT, END, EXIF, FRAMES, JFIF, START

_LONGEST_MATCH = 64

_JPEG_MARKER = re.compile(rb"\xff[\xc0-\xcf\xd8-\xfe]")
"""It excludes stuffed zeros, restart markers and fill bytes, which occur within the pixel data."""
_MPF, _MPF_INDEX = 0xE2, 0xB002
_MOST_PADDING, _MOST_APPENDED = 512, 256

_PNM_FIELD = rb"(?:\s|#[^\r\n]*+)++([-+.\deE]+)"
_PBM_HEADER, _PNM_HEADER = (re.compile(b"P." + _PNM_FIELD * count + rb"\s") for count in (2, 3))

_TIFF_TYPE_BYTES = dict(enumerate((1, 1, 2, 4, 8, 1, 1, 2, 4, 8, 4, 8, 4, 0, 0, 8, 8, 8), 1))
_TIFF_INTEGERS = {2: "H", 4: "I", 8: "Q"}
_TIFF_PIXELS = {273: 279, 324: 325}
"""The tags of the offsets and lengths of strips, and of tiles."""
_TIFF_LINKS = (330, 34665, 34853, 40965)
"""The tags that lead to further directories: sub-pictures, EXIF, GPS and interoperability."""


class StreamBuffer:
    """The bytes that have arrived from a stream. Asking for any past its end raises EOFError."""

    def __init__(self, data: Any, stream: Any = None, name: str = "", limit: float = inf) -> None:
        """`data` is a whole file, or else a bytearray for `stream` to fill."""
        self.data, self.stream, self.name, self.limit = data, stream or BytesIO(), name, limit
        self.received: list[bytes] | None = None
        """If this is a list, all that arrives is added to it."""
        self._skipped = 0

    def need(self, count: int) -> int:
        while len(self.data) < count:
            check_piped_length(self.name, len(self.data) + self._skipped, self.limit)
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


class FileBuffer(StreamBuffer):
    """A mapped file. Numbers are read from the file, since each page that is touched stays held."""

    def __init__(self, mapped: Any, file: BinaryIO) -> None:
        super().__init__(mapped)
        self.file = file

    def unpack(self, layout: str, start: int) -> tuple[Any, ...]:
        count = self.need(start + struct.calcsize(layout)) - start
        self.file.seek(start)
        return struct.unpack(layout, self.file.read(count))


def picture_end(buffer: StreamBuffer, format: str) -> int:
    """A truncated or malformed picture takes the rest of the stream; its decoder reports it."""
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
        # Cameras also append unannounced previews, which are smaller and have no metadata.
        is_file = not after_trailer and other.markers & {JFIF, EXIF, COMMENT}
        is_smaller = sorted(other.size) < sorted(self.size)
        return EXIF in self.markers and is_smaller and not is_file


def walk_jpeg(buffer: StreamBuffer) -> JpegFile:
    """Segments are stepped over by their lengths, since EXIF holds a whole JPEG as a thumbnail."""
    place, markers = 2, set[int]()
    size: tuple[int, ...] = ()
    by_mpf: list[int] = []
    by_xmp: list[int] = []
    with suppress(EOFError):
        while True:
            place = buffer.find(_JPEG_MARKER, place)
            if (found := buffer.read(place, 2)) in (START, END):
                appended = (by_mpf or by_xmp)[:_MOST_APPENDED]
                return JpegFile(place + 2 * (found == END), size, markers, appended)
            markers.add(marker := found[1])
            body = buffer.read(place + 4, max(buffer.unpack(">H", place + 2)[0] - 2, 0))
            place += 4 + len(body)
            if marker in FRAMES:
                size = int.from_bytes(body[1:3]), int.from_bytes(body[3:5])
            elif marker == _MPF and body.startswith(b"MPF\0"):
                by_mpf += _mpf_lengths(body[4:])
            elif marker == EXIF:  # XMP has the same marker.
                by_xmp += map(int, re.findall(rb'Item:Length(?:="|>)([1-9]\d{0,11})', body))
    return JpegFile(buffer.to_end(), size, markers, [])


def _mpf_lengths(index: bytes) -> list[int]:
    """A Multi-Picture index is laid out as a TIFF, with 16 bytes for each picture."""
    with suppress(EOFError, KeyError, struct.error):
        tiff = TiffReader(StreamBuffer(index))
        _, start, count, _ = dict(tiff.entries(tiff.first))[_MPF_INDEX]
        return list(tiff.numbers(start, count // 4, 4)[5::4])
    return []


class TiffReader:
    """Reads the directories of a TIFF or BigTIFF file, or of an EXIF block."""

    def __init__(self, buffer: StreamBuffer) -> None:
        self.buffer, self.order = buffer, "<" if buffer.read(0, 2) == b"II" else ">"
        self.count_bytes, self.offset_bytes = (8, 8) if b"+" in buffer.read(2, 2) else (2, 4)
        self.first = self.number(self.offset_bytes, self.offset_bytes)

    def number(self, start: int, width: int) -> int:
        return self.numbers(start, 1, width)[0]

    def numbers(self, start: int, count: int, width: int) -> tuple[int, ...]:
        return self.buffer.unpack(f"{self.order}{count}{_TIFF_INTEGERS[width]}", start)

    def places(self, directory: int) -> range:
        """Where each entry starts. The link to the next directory is at `stop`."""
        start, step = directory + self.count_bytes, 4 + 2 * self.offset_bytes
        return range(start, start + step * self.number(directory, self.count_bytes), step)

    def entries(self, directory: int) -> Iterator[tuple[int, tuple[int, int, int, int]]]:
        """Each tag, with the type, start, count and width in bytes of its values."""
        entry = struct.Struct(f"{self.order}HH2{_TIFF_INTEGERS[self.offset_bytes]}")
        for place in self.places(directory):
            self.buffer.need(place + entry.size)
            tag, kind, count, start = entry.unpack_from(self.buffer.data, place)
            if count * (width := _TIFF_TYPE_BYTES.get(kind, 0)) <= self.offset_bytes:
                start = place + 4 + self.offset_bytes
            yield tag, (kind, start, count, width)


def _tiff_end(buffer: StreamBuffer) -> int:
    """A TIFF has no end marker, so its end is the furthest place that anything points to."""
    tiff, end, work = TiffReader(buffer), 0, 0
    waiting, seen = [tiff.first], {0}
    while waiting:
        if (place := waiting.pop()) in seen:
            continue
        seen.add(place)
        tags, link = {tag: it[1:] for tag, it in tiff.entries(place)}, tiff.places(place).stop
        lists = {t: tiff.numbers(*tags[t]) for t in (*_TIFF_LINKS, *_TIFF_PIXELS) if t in tags}
        waiting += [tiff.number(link, tiff.offset_bytes)]
        waiting += [each for tag in _TIFF_LINKS for each in lists.get(tag, ())]
        ends = [link + tiff.offset_bytes, *(start + n * width for start, n, width in tags.values())]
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


def gif_blocks(buffer: StreamBuffer, place: int) -> Iterator[int]:
    """Where each block starts, from the one at `place` to the one-byte trailer."""
    yield place
    while (kind := buffer.read(place, 1)) != b";":
        place += 1
        if kind == b",":
            place += 9 + _palette_bytes(buffer.read(place + 8, 1)[0])
        if kind in b",!":
            # One byte, then pieces that each start with their length; the last is empty.
            place += 1
            while length := buffer.data[buffer.need(place + 1) - 1]:
                place += 1 + length
            place += 1
        yield place


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 128 else 0


class PnmHeader(NamedTuple):
    kind: bytes
    """The character after the P."""
    start: int
    width: int
    height: int
    channels: int
    top: float = 1
    """The value of white. In a PFM file it is a scale, whose sign gives the byte order."""

    @property
    def end(self) -> int:
        """Where the pixels end, unless they are text."""
        bits = 1 if self.kind == b"4" else 32 if self.kind in b"Ff" else 16 if self.top > 255 else 8
        return self.start + (self.width * self.channels * bits + 7) // 8 * self.height


def pnm_header(buffer: StreamBuffer) -> PnmHeader:
    if (kind := buffer.read(1, 1)) == b"7":
        start = buffer.find(rb"\n", buffer.find(rb"\nENDHDR", 0) + 1) + 1
        named = dict(re.findall(rb"(?m)^[ \t]*+(\w++)[ \t]++(\d++)", buffer.read(0, start)))
        sizes = [int(named.get(name, 0)) for name in (b"WIDTH", b"HEIGHT", b"DEPTH", b"MAXVAL")]
        if not all(sizes):
            raise ValueError("its header is incomplete")
        return PnmHeader(kind, start, *sizes)
    while not (found := (_PBM_HEADER if kind == b"4" else _PNM_HEADER).match(buffer.data)):
        # The match starts again whenever more arrives, so the wait for it is bounded.
        if len(buffer.data) > PIECE_BYTES:
            raise ValueError("its header is incomplete")
        buffer.need(len(buffer.data) + 1)
    width, height, *top = found.groups()
    if min(size := (int(width), int(height))) < 1:
        raise ValueError("it has no pixels")
    return PnmHeader(kind, found.end(), *size, 3 if kind in b"36F" else 1, *map(float, top))


def _pnm_end(buffer: StreamBuffer) -> int:
    if buffer.read(1, 1) not in b"123":
        return pnm_header(buffer).end
    # Pixels that are written as text run up to the next picture's P.
    place = 2
    while buffer.read(place := buffer.find(rb"[#P]", place), 1) == b"#":
        place = buffer.find(rb"[\r\n]", place)
    return place


_ENDS: dict[str, Callable[[StreamBuffer], int]] = {
    "png": _png_end,
    "tiff": _tiff_end,
    "webp": lambda buffer: 8 + buffer.unpack("<I", 4)[0],
    "gif": lambda buffer: max(gif_blocks(buffer, gif_screen_end(buffer))) + 1,
    "bmp": _bmp_end,
    "avif": _boxes_end,
    "heic": _boxes_end,
}
