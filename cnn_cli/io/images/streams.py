"""Pictures that follow one another in a pipe or a PNM file, as frames of video do.

Each picture is yielded as soon as its last byte arrives.
"""

import mmap
import re
import struct
from collections.abc import Iterator
from contextlib import suppress
from io import BytesIO
from itertools import islice
from math import inf
from typing import Any, NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.io.files import inputs
from cnn_cli.io.files.atomic import is_special
from cnn_cli.io.files.contents import contents
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images import boundaries
from cnn_cli.io.images.boundaries import JpegFile, StreamBuffer, picture_end, walk_jpeg
from cnn_cli.io.images.formats import HEADER_BYTES, SUFFIXES, PictureFormat, format_of

_NOT_PADDING = re.compile(rb"[^\0\s]")
_JPEG_START = re.compile(
    rb"\xff\xd8\xff(\xe0..JFIF|\xe1..(Exif|http)|\xfe\0.Lavc|\xdb\0[\x43\x84])", re.DOTALL
)
_PNM_START = re.compile(rb"P[1-6Ff]\s++(#[ -~]{0,200}+\s++)?\d++\s++\d++\s")
"""These two are stricter than the formats' signatures, which a long trailer may hold by chance."""
_GIF_BLOCK = (b"!\xf9", b",")
_RESTORE_BACKGROUND = 2


def is_netpbm(format: PictureFormat | None) -> bool:
    """Whether it is one of the formats whose files may hold several pictures in a row."""
    return format is not None and format.module == "pnm"


def is_piped(input: Input) -> bool:
    return input.path is None or is_special(input.path)


def may_hold_several(input: Input) -> bool:
    """Whether it is a pipe, a PNM file, or a file with a name such as clip.mjpeg."""
    if input.problem:
        return False
    if input.path is None or is_piped(input):
        return True
    if named := SUFFIXES.get(input.path.suffix.lower()):
        return is_netpbm(named)
    with suppress(OSError):
        # A TIFF has pages instead, and may be too large to hold.
        format = format_of(contents(input.path, HEADER_BYTES))
        return format is not None and format.name != "tiff"
    return False


def is_concatenated(input: Input) -> bool:
    """Whether a file that is named as one picture has a second right after it, as `cat` leaves."""
    if input.problem or input.path is None:
        return False
    with (
        suppress(OSError, ValueError),
        open(input.path, "rb") as file,
        mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ) as data,
    ):
        format, buffer = format_of(data[:HEADER_BYTES]), boundaries.FileBuffer(data, file)
        if format is None:
            return False
        if format.name != "jpeg":
            end = picture_end(buffer, format.name)
            return format_of(data[end : end + HEADER_BYTES]) == format
        first = walk_jpeg(buffer)
        if format_of(data[first.length : first.length + HEADER_BYTES]) != format:
            return False
        # A camera may append a preview or a depth map, with or without saying so.
        second = walk_jpeg(StreamBuffer(data[first.length :]))
        return second.size == first.size and not first.owns(second, after_trailer=False)
    return False


class Piped(NamedTuple):
    """A pipe whose first picture has been read, to learn its format."""

    first: bytes
    rest: Iterator[bytes]


def frame_name(name: str, number: int) -> str:
    """A frame's name in messages. The first may be the only one, so it has no number."""
    return f"{name}, frame {number}" if number > 1 else name


def split(input: Input, intact: bool = False) -> Iterator[bytes]:
    """The bytes of each picture, without any trailer. What is not a picture comes whole.

    With `intact` a lone picture keeps its trailer, so the first picture waits for the second.
    """
    limit = inputs.MAX_STREAM_BYTES if is_piped(input) else inf
    with inputs.open_input(input.path, input.suggests) as stream:
        pictures = _pictures(buffer := StreamBuffer(bytearray(), stream, input.label, limit))
        if intact:
            buffer.received = []
            start = list(islice(pictures, 2))
            start, buffer.received = start if start[1:] else [b"".join(buffer.received)], None
            yield from start
        yield from pictures


def _pictures(buffer: StreamBuffer) -> Iterator[bytes]:
    format = _format_at_start(buffer)
    if format is None:
        yield buffer.take(buffer.to_end())
    photo: JpegFile | None = None
    after_trailer = False
    while format:
        if format.name == "gif":
            yield from _gif_frames(buffer)
        elif format.name != "jpeg":
            yield buffer.take(picture_end(buffer, format.name))
        elif (jpeg := walk_jpeg(buffer)) and photo and photo.owns(jpeg, after_trailer):
            buffer.take(jpeg.length)
        else:
            photo = jpeg
            yield buffer.take(jpeg.length)
        try:
            if not _format_at_start(buffer):
                buffer.skip_to(_NOT_PADDING)
            if after_trailer := not (following := _format_at_start(buffer)):
                buffer.skip_to(_start_of(format))
        except EOFError:
            return
        format = following or format


def _format_at_start(buffer: StreamBuffer) -> PictureFormat | None:
    # A whole picture may be shorter than the longest header, so no more is waited for than needed.
    with suppress(EOFError):
        while not format_of(bytes(buffer.data[:HEADER_BYTES])) and len(buffer.data) < HEADER_BYTES:
            buffer.need(len(buffer.data) + 1)
    return format_of(bytes(buffer.data[:HEADER_BYTES]))


def _start_of(format: PictureFormat) -> re.Pattern[bytes]:
    if is_netpbm(format) and format.name != "pam":
        return _PNM_START
    return _JPEG_START if format.name == "jpeg" else re.compile(format.signature, re.DOTALL)


def _gif_frames(buffer: StreamBuffer) -> Iterator[bytes]:
    """After one whole GIF, ffmpeg sends only what has changed, with no header."""
    data = buffer.take(picture_end(buffer, "gif"))
    yield data
    canvas = None
    try:
        while buffer.read(0, 2).startswith(_GIF_BLOCK):
            screen = data[: boundaries.gif_screen_end(StreamBuffer(data))]
            canvas = canvas or _paint(None, data)[1]
            blocks = buffer.take(max(boundaries.gif_blocks(buffer, 0)) + 1)
            shown, canvas = _paint(canvas, screen + blocks)
            shown.save(frame := BytesIO(), "PNG", compress_level=0)
            yield frame.getvalue()
    except (EOFError, OSError, SyntaxError, ValueError, struct.error) as error:
        if len(buffer.data) > 1 or not isinstance(error, EOFError):
            raise CnnError(f"{buffer.name} has a damaged GIF frame") from error


def _paint(canvas: Any, gif: bytes) -> tuple[Any, Any]:
    """The canvas with a GIF's first frame on it, and the canvas as the next frame will find it."""
    from PIL import GifImagePlugin, Image

    with GifImagePlugin.GifImageFile(BytesIO(gif)) as image:
        if image.size != struct.unpack_from("<HH", gif, 6):
            raise ValueError("it lies outside the screen")
        canvas = canvas or Image.new("RGBA", image.size)
        box = image.dispose_extent or (0, 0, *image.size)
        canvas.alpha_composite(image.convert("RGBA"), box[:2], box)
        shown = canvas.convert("RGB" if canvas.getextrema()[3][0] else "RGBA")
        if image.disposal_method == _RESTORE_BACKGROUND:
            canvas.paste(0, box)
    return shown, canvas
