"""Reading and writing the segments of a JPEG's header, and repairing harmless flaws in them."""

import re
import struct
from collections.abc import Iterable, Iterator

from cnn_cli.io.images.picture import Picture

START, END = b"\xff\xd8", b"\xff\xd9"
FRAME, SCAN, JFIF, EXIF, PROFILE, COMMENT = 0xC0, 0xDA, 0xE0, 0xE1, 0xE2, 0xFE
FRAMES = {*range(0xC0, 0xD0)} - {0xC4, 0xC8, 0xCC}
JFIF_LABEL, _PROFILE_LABEL = b"JFIF\0", b"ICC_PROFILE\0"

_PROFILE_PIECE = 65519
_TABLES, _INTERVAL, _ADOBE, _JPEG_LS = 0xC4, 0xDD, 0xEE, 0xF7
_SEQUENTIAL_FRAMES = (FRAME, 0xC1)
_HIERARCHICAL = 4
"""The bit that is set in the marker of a hierarchical frame."""
_SEGMENT = re.compile(rb"\xff([\xc0-\xcf\xd8-\xfe])(..)", re.DOTALL)
_ALL_FREQUENCIES = bytes([0, 63, 0])
_WIPED = bytes(512)

Segment = tuple[int, bytes]
"""A marker and its body."""


def header_segments(data: bytes) -> tuple[list[Segment], int]:
    """The segments before the pixels, without any stray bytes, and where the pixels start."""
    segments, start, marker = [], len(START), 0
    while marker != SCAN:
        found = _SEGMENT.search(data, start)
        # What follows another start or end marker is a preview, and not the picture itself.
        if not found or found[0].startswith((START, END)):
            raise ValueError("its header is incomplete")
        marker, start = found[1][0], found.start(2) + max(int.from_bytes(found[2]), 2)
        segments.append((marker, data[found.end() : start]))
    return segments, start


def packed(segments: Iterable[Segment]) -> bytes:
    parts = (struct.pack(">BBH", 0xFF, marker, len(body) + 2) + body for marker, body in segments)
    return START + b"".join(parts)


def bodies(segments: list[Segment], marker: int, label: bytes) -> Iterator[bytes]:
    return (b[len(label) :] for m, b in segments if m == marker and b.startswith(label))


def icc_profile(segments: list[Segment]) -> bytes | None:
    # Each piece starts with its number and the count.
    return b"".join(it[2:] for it in sorted(bodies(segments, PROFILE, _PROFILE_LABEL))) or None


def header(picture: Picture, first_strip: list[Segment], restart_interval: int) -> bytes:
    """The header for a whole picture, made from that of its first strip."""
    down, across = (min(max(round(dots), 1), 0xFFFF) for dots in picture.dpi or (1, 1))
    segments = [(JFIF, struct.pack(">5s3B2H2x", JFIF_LABEL, 1, 1, bool(picture.dpi), across, down))]
    profile = picture.profile or b""
    starts = range(0, len(profile), _PROFILE_PIECE)
    for number, start in enumerate(starts, 1):
        label = _PROFILE_LABEL + bytes([number, len(starts)])
        segments.append((PROFILE, label + profile[start : start + _PROFILE_PIECE]))
    for marker, body in first_strip:
        if marker == FRAME:
            body = body[:1] + len(picture.pixels).to_bytes(2) + body[3:]
        if marker == SCAN and restart_interval:
            segments.append((_INTERVAL, restart_interval.to_bytes(2)))
        if marker != JFIF:
            segments.append((marker, body))
    return packed(segments)


def check_supported(segments: list[Segment]) -> None:
    if _JPEG_LS in dict(segments):
        raise NotImplementedError("JPEG-LS")
    marker, frame = _frame(segments)
    if frame[0] != 8 and frame[0] in range(2, 17):
        raise NotImplementedError(f"{frame[0]} bits a sample")
    if marker & _HIERARCHICAL:
        raise NotImplementedError("hierarchical coding")
    if not any(frame[1:3]):
        raise NotImplementedError("its height is given after its pixels")


def check_not_wiped(data: bytes) -> None:
    """Zeros are valid codes, so libjpeg may decode a wiped stretch with no warning."""
    if _WIPED not in data:
        return
    segments, start = header_segments(data)
    place = data.find(_WIPED, start)
    if place < 0 or _SEGMENT.search(data, start, place + 2):
        return  # The header's tables hold only for the first scan.
    if _frame(segments)[0] in _SEQUENTIAL_FRAMES and not _zeros_are_flat(segments):
        raise ValueError("a stretch of it is zeros")


def _zeros_are_flat(segments: list[Segment]) -> bool:
    """Whether zero bits mean an empty block, as in tables optimised for a mostly flat picture."""
    tables, first_symbols = b"".join(bodies(segments, _TABLES, b"")), {}
    place = 0
    # A table is its class and number, 16 counts of codes, and symbols. The first has code zero.
    while place + 17 < len(tables):
        first_symbols[tables[place]] = tables[place + 17]
        place += 17 + sum(tables[place + 1 : place + 17])
    # Each component of the scan names an AC table, whose class is 1. Symbol 0 ends a block.
    return all(first_symbols.get(0x10 | both & 0xF) == 0 for both in segments[-1][1][2:-3:2])


def _frame(segments: list[Segment]) -> Segment:
    for marker, body in segments:
        if marker in FRAMES and len(body) > 5:
            return marker, body
    raise ValueError("its header is incomplete")


def tidied(data: bytes) -> bytes:
    """The same pixels under a header that libjpeg has no cause to warn about.

    It reports only its first warning, so a harmless one would hide the loss of pixels.
    """
    (*segments, (_, scan)), start = header_segments(data)
    kind, frame = _frame(segments)
    is_sequential, components = kind in _SEQUENTIAL_FRAMES, frame[5]
    if is_sequential:
        # These fields count only in a progressive file, and some phones leave them zero.
        scan = scan[: -len(_ALL_FREQUENCIES)] + _ALL_FREQUENCIES
    kept = [_known(*segment, components) for segment in segments if segment[0] != PROFILE]
    # An interrupted download may end in filler, which would be decoded as the missing pixels.
    stop = len(data.rstrip(data[-1:])) + 2
    # If one scan has every component, the decoder itself sees whether pixels are missing.
    end = END if is_sequential and scan[0] == components else b""
    return b"".join([packed([*kept, (SCAN, scan)]), memoryview(data)[start:stop], end])


def _known(marker: int, body: bytes, components: int) -> Segment:
    """Replace a version or colour transform that libjpeg warns about by the one that it assumes."""
    if marker == JFIF and body.startswith(JFIF_LABEL):
        body = b"JFIF\0\1" + body[6:]
    if marker == _ADOBE and any(body[11:12]):
        body = body[:11] + (b"\2" if components == 4 else b"\1")
    return marker, body
