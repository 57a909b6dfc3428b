"""The table of picture formats, and reading a file with the codec that its contents call for."""

import re
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import replace
from functools import partial
from importlib import import_module
from types import ModuleType
from typing import NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.picture import MAX_PIXELS, Picture
from cnn_cli.io.images.rows import whole


class PictureFormat(NamedTuple):
    name: str
    suffixes: tuple[str, ...]
    signature: bytes
    """A pattern for a file's first bytes."""
    depths: tuple[str, ...] = ("uint8",)
    """The types of pixel that can be written, narrowest first; none if it is only read."""
    alpha: bool = True
    frames: bool = True
    longest_side: int = 2**31 - 1
    module: str = ""
    writer: str = "write"
    """The codec's module, if it is not named after the format, and its function that writes."""
    colours: int = 0
    """The number of colour channels, where the format allows only one."""

    @property
    def codec(self) -> ModuleType:
        return import_module(f"cnn_cli.io.images.codecs.{self.module or self.name}")


_INTEGERS, _FLOATS = ("uint8", "uint16"), ("float32", "float64")
_still = partial(PictureFormat, alpha=False, frames=False)
_netpbm = partial(_still, depths=_INTEGERS, module="pnm")
FORMATS = (
    PictureFormat("png", (".png", ".apng"), rb"\x89PNG", _INTEGERS),
    _still("jpeg", (".jpg", ".jpeg", ".jpe", ".jfif"), rb"\xff\xd8", longest_side=65500),
    PictureFormat("tiff", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", _INTEGERS + _FLOATS),
    PictureFormat("webp", (".webp",), rb"RIFF....WEBP", longest_side=16383),
    PictureFormat("gif", (".gif",), rb"GIF8[79]a", longest_side=65535),
    _still("bmp", (".bmp",), rb"BM.{12}[\x0c-\x7c]\0\0\0"),
    _netpbm("ppm", (".ppm",), rb"P[36]\s", colours=3),
    _netpbm("pgm", (".pgm", ".pbm"), rb"P[1245]\s", colours=1),
    _netpbm("pnm", (".pnm",), rb"P[1-6]\s"),
    _netpbm("pfm", (".pfm",), rb"P[Ff]\s", depths=("float32",)),
    _netpbm("pam", (".pam",), rb"P7\r?\n", alpha=True, writer="write_pam"),
    PictureFormat(
        "avif", (".avif",), rb"....ftyp(....){0,7}?avi[fs]", _INTEGERS, longest_side=16384
    ),
    PictureFormat("heic", (".heic", ".heif"), rb"....ftyp(he[iv][cxms]|mif1|msf1)", ()),
)
SUFFIXES = {suffix: format for format in FORMATS for suffix in format.suffixes}
HEADER_BYTES = 64
"""Enough of a file to recognise its format."""
_OTHER_FORMATS = {
    "JPEG XL": rb"\xff\x0a|\0\0\0\x0cJXL ",
    "JPEG 2000": rb"\xff\x4f\xff\x51|\0\0\0\x0cjP  ",
    "Photoshop": rb"8BPS",
    "OS/2 bitmap array": rb"BA.{12}BM",
    "QOI": rb"qoif\0",
    "Targa": rb"\0(\0[\2\3\n\x0b]\0{5}|\x01[\1\t].{5})\0{4}.{4}[\x08\x10\x18\x20]",
    "SGI": rb"\x01\xda[\0\1][\1\2]",
    "DPX": rb"(SDPX|XPDS)....V\d",
    "PCX": rb"\n[\0-\5]\x01[\1\2\4\x08]",
    "Sun raster": rb"\x59\xa6\x6a\x95",
    "OpenEXR": rb"\x76\x2f\x31\x01",
    "Radiance": rb"#\?RADIANCE",
    "FITS": rb"SIMPLE  = ",
    "XBM": rb"#define \w+_width ",
    "XWD": rb"\0\0..\0\0\0\x07\0\0\0\x02",
    "PHM": rb"P[Hh]\n\d+ \d+\n",
}
"""These are not read, but turn up in pipes, or under the extensions of those that are."""
CONVERT_HINT = "Save it as PNG with another program; give ffmpeg -c:v png or -c:v ppm."
_UNSUPPORTED = re.compile(
    r"unsupported (?!marker|.*0xc[5-8d-f])|not supported|exceeds limit", re.IGNORECASE
)
"""Matches decoders' errors for a valid file that they cannot read. A bad JPEG marker is damage."""


class UnreadableError(CnnError):
    """A decoding error. Its message already names the file, so callers need not add the name."""


def format_of(data: bytes) -> PictureFormat | None:
    """The format that a file's first bytes announce, whatever the file is called."""
    return next((each for each in FORMATS if re.match(each.signature, data, re.DOTALL)), None)


def other_format_of(data: bytes) -> str | None:
    """The name of the format that a file's first bytes announce, if it is one that is not read."""
    return next(
        (name for name, it in _OTHER_FORMATS.items() if re.match(it, data, re.DOTALL)), None
    )


def read_picture(
    file: FileOrBytes, name: str, max_pixels: int = MAX_PIXELS, enough: int = 0
) -> Picture:
    """Decode the first frame alone, as an array. Every failure is a CnnError that names `name`.

    If `enough` is given, a JPEG may come out smaller, with at least that many pixels a side.
    """
    picture = open_picture(file, name, max_pixels, enough, first_only=True)
    return replace(picture, frames=[whole(picture.pixels)])


def open_picture(
    file: FileOrBytes,
    name: str,
    max_pixels: int = MAX_PIXELS,
    enough: int = 0,
    first_only: bool = False,
) -> Picture:
    """Open every frame. A frame may be `LazyPixels`, where damage shows only as rows are read."""
    with _failures_named(name, "picture"):
        header = contents(file, HEADER_BYTES)
    if not header:
        raise CnnError(f"{name} is empty")
    format = format_of(header)
    if format is None:
        if other := other_format_of(header):
            raise CnnError(f"{name} is in the {other} format, which is not supported", CONVERT_HINT)
        known = ", ".join(each.name.upper() for each in FORMATS if not each.colours)
        raise CnnError(f"{name} is not a picture, or its header is damaged", f"cnn reads {known}.")
    guard = partial(_failures_named, name, format.name.upper())
    with guard():
        options = {"first_only": first_only} if format.frames else {}
        reduced = {"enough": enough} if format.name == "jpeg" else {}
        picture = format.codec.read(file, max_pixels, **options, **reduced)
    for frame in picture.frames:
        if origin := getattr(frame, "origin", None):
            origin.guard = guard
    return picture


@contextmanager
def _failures_named(name: str, kind: str) -> Iterator[None]:
    try:
        yield
    except CnnError as error:
        raise UnreadableError(f"cannot read {name}: {error.message}", error.hint) from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        if isinstance(error, OSError) and error.filename:
            raise UnreadableError(f"cannot read {name}: {error.strerror}") from error
        # Decoders raise errors of many types on damaged files.
        reason = str(error).strip() or type(error).__name__
        is_declined = _UNSUPPORTED.search(reason) and not isinstance(error, TypeError)
        if is_declined or isinstance(error, NotImplementedError):
            message = f"{name} is a kind of {kind} file that is not supported ({reason})"
            raise UnreadableError(message, CONVERT_HINT) from error
        raise UnreadableError(f"{name} is a damaged {kind} file ({reason})") from error
