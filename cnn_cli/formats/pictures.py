"""Reading and writing pictures: the one table from format to codec."""

import re
from importlib import import_module
from pathlib import Path
from types import ModuleType
from typing import NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.formats.picture import MAX_PIXELS, Picture

__all__ = ["FORMATS", "SUFFIXES", "Format", "Picture", "format_of", "read_picture"]


class Format(NamedTuple):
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

    @property
    def codec(self) -> ModuleType:
        return import_module(f"cnn_cli.formats.codecs.{self.module or self.name}")


_INTEGERS = ("uint8", "uint16")
FORMATS = (
    Format("png", (".png", ".apng"), rb"\x89PNG", _INTEGERS),
    Format(
        "jpeg",
        (".jpg", ".jpeg", ".jpe", ".jfif"),
        rb"\xff\xd8\xff",
        alpha=False,
        frames=False,
        longest_side=65500,
    ),
    Format("tiff", (".tif", ".tiff"), rb"II[*+]\0|MM\0[*+]", (*_INTEGERS, "float32", "float64")),
    Format("webp", (".webp",), rb"RIFF....WEBP", longest_side=16383),
    Format("gif", (".gif",), rb"GIF8[79]a", longest_side=65535),
    Format("bmp", (".bmp",), rb"BM....\0\0\0\0", alpha=False, frames=False),
    Format("pnm", (".pnm", ".ppm", ".pgm", ".pbm"), rb"P[1-6]\s", _INTEGERS, False, False),
    Format("pfm", (".pfm",), rb"P[Ff]\s", ("float32",), False, False, module="pnm"),
    Format("avif", (".avif",), rb"....ftyp(....){0,7}?avi[fs]", _INTEGERS, longest_side=16384),
    Format("heic", (".heic", ".heif"), rb"....ftyp(he[iv][cxms]|mif1|msf1)", ()),
)
SUFFIXES = {suffix: format for format in FORMATS for suffix in format.suffixes}


def format_of(data: bytes) -> Format | None:
    """The format that a file's first bytes announce, whatever the file is called."""
    return next((each for each in FORMATS if re.match(each.signature, data, re.DOTALL)), None)


def read_picture(source: Path | bytes, name: str, max_pixels: int = MAX_PIXELS) -> Picture:
    """Decode a file or its bytes. Every failure is a CnnError that names `name`."""
    try:
        data = source if isinstance(source, bytes) else source.read_bytes()
    except OSError as error:
        raise CnnError(f"cannot read {name}: {error.strerror}") from error
    if not data:
        raise CnnError(f"{name} is empty")
    format = format_of(data)
    if format is None:
        known = ", ".join(each.name.upper() for each in FORMATS)
        raise CnnError(f"{name} is not a picture, or its header is damaged", f"cnn reads {known}.")
    try:
        return format.codec.read(data, max_pixels)
    except CnnError as error:
        raise CnnError(f"cannot read {name}: {error.message}", error.hint) from error
    except (MemoryError, ImportError):
        raise
    except Exception as error:
        # Decoders raise errors of many types on damaged files.
        reason = str(error).strip() or type(error).__name__
        raise CnnError(f"{name} is a damaged {format.name.upper()} file ({reason})") from error
