"""Writing a picture. What its format cannot hold is converted with a note, or else refused."""

from collections.abc import Callable
from dataclasses import replace
from functools import lru_cache
from typing import BinaryIO

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.io.images.formats import PictureFormat
from cnn_cli.io.images.picture import Encoding, Picture, luma, white
from cnn_cli.io.images.rows import Pixels, mapped

_KEEPS_PROFILE = {"png": (1, 3), "jpeg": (1, 3), "tiff": (1, 3), "webp": (3,), "avif": (3,)}
"""The numbers of colour channels for which a format can carry a profile."""
_MOST_DPI = 50_000_000
"""About the most that the fields of PNG and BMP hold."""


def pixel_type(
    format: PictureFormat, source: np.dtype, depth: int | None, notes: list[str]
) -> np.dtype:
    """The type to write: the one asked for, or else as near the source's as the format allows."""
    title = format.name.upper()
    if depth:
        if f"uint{depth}" not in format.depths:
            raise UsageError(f"{title} cannot hold {depth}-bit pixels", "Write PNG or TIFF.")
        return np.dtype(f"uint{depth}")
    if source.name in format.depths:
        return source
    if source.kind != "u" and "float32" in format.depths:
        return np.dtype(np.float32)
    if source == np.uint16 and format.depths[0] == "uint8":
        notes.append(f"{title} holds 8 bits, not 16; PNG and TIFF keep all 16")
    return np.dtype(format.depths[0])


def write_picture(
    picture: Picture, format: PictureFormat, stream: BinaryIO, encoding: Encoding, notes: list[str]
) -> None:
    _check(picture, format)
    title, opaque = format.name.upper(), white(picture.pixels.dtype)

    def noting(seen: Callable[[np.ndarray], np.ndarray], note: str) -> Picture:
        """The picture, which adds the note as it is read if `seen` is true of any alpha value."""

        def watch(rows: np.ndarray) -> np.ndarray:
            if note not in notes and seen(rows[..., -1]).any():
                notes.append(note)
            return rows

        return replace(picture, frames=[mapped(frame, watch) for frame in picture.frames])

    colours = picture.pixels.shape[2] - picture.has_alpha
    if picture.profile and colours not in _KEEPS_PROFILE.get(format.name, ()):
        picture = _without_profile(picture, title, notes)
    if picture.has_alpha and not format.alpha:
        note = f"{title} has no transparency, so the background is white"
        picture = noting(lambda alpha: alpha != opaque, note)
        picture = replace(picture, frames=[flattened(picture)], has_alpha=False)
    if picture.has_alpha and format.name == "gif":
        note = "GIF has no partial transparency, so each pixel is opaque or clear"
        picture = noting(lambda alpha: alpha % 255, note)
    if format.colours not in (0, colours):
        if colours == 3:
            notes.append(f"{title} holds only grey; PPM keeps the colours")
        recoloured = mapped(picture.pixels, _grey_or_colour, channels=format.colours)
        picture = replace(picture, frames=[recoloured])
    if picture.dpi and not all(0 < dots <= _MOST_DPI for dots in picture.dpi):
        picture = replace(picture, dpi=None)
    getattr(format.codec, format.writer)(picture, stream, encoding)


def _without_profile(picture: Picture, title: str, notes: list[str]) -> Picture:
    """Colours are converted to sRGB, so that they look the same. Other values stay as they are."""
    from cnn_cli.io.images.codecs.via_vips import in_srgb

    profile, picture = picture.profile, replace(picture, profile=None)
    channels = picture.pixels.shape[2]
    colours = channels - picture.has_alpha
    if picture.pixels.dtype.kind != "u" or colours not in (1, 3):
        notes.append(f"{title} cannot carry the colour profile of these values")
        return picture
    if _is_srgb(profile, colours):
        return picture
    notes.append(f"{title} cannot carry the colour profile, so the colours are converted to sRGB")
    kept = [*range(colours), 3][:channels]
    frames = [mapped(it, lambda rows: in_srgb(rows, profile)[..., kept]) for it in picture.frames]
    return replace(picture, frames=frames)


@lru_cache(maxsize=4)
def _is_srgb(profile: bytes, colours: int) -> bool:
    """There are many profiles of sRGB, and converting between them would only add rounding."""
    from cnn_cli.io.images.codecs.via_vips import in_srgb

    trial = (np.indices([16] * colours, np.uint8) * 17).reshape(colours, 1, -1).T
    return abs(in_srgb(trial, profile).astype(int) - trial).max() <= 2


def _grey_or_colour(rows: np.ndarray) -> np.ndarray:
    """Grey rows as colour, and colour rows as grey."""
    return rows.repeat(3, axis=2) if rows.shape[2] == 1 else np.rint(luma(rows)).astype(rows.dtype)


def _check(picture: Picture, format: PictureFormat) -> None:
    title, count = format.name.upper(), len(picture.frames)
    height, width, channels = picture.pixels.shape
    if count > 1 and not format.frames:
        raise CnnError(f"{title} cannot hold {count} frames", "Write TIFF, GIF, WebP or PNG.")
    if format.name == "tiff":
        return
    if channels - picture.has_alpha not in (1, 3):
        raise CnnError(f"{title} cannot hold {channels} channels of data", "Write .npy or TIFF.")
    if max(height, width) > format.longest_side:
        limit = f"{format.longest_side:,} pixels a side"
        raise CnnError(f"{title} holds at most {limit}", "Write PNG or TIFF.")
    if len({(frame.shape, frame.dtype) for frame in picture.frames}) > 1:
        raise CnnError(f"{title} cannot hold pages that differ in size or colour", "Write TIFF.")
    if count > 1 and format.name == "avif" and picture.delays and picture.pixels.itemsize > 1:
        raise CnnError(f"animated {title} is written at 8 bits", "Add --depth 8, or write TIFF.")


def on_white(colours: np.ndarray, alpha: np.ndarray, level: float) -> np.ndarray:
    """Colours as they look on white paper, given alpha in 0-1 and the level of white."""
    return colours * alpha + level * (1 - alpha)


def flattened(picture: Picture) -> Pixels:
    """The first frame without alpha, as it looks on white."""
    pixels = picture.pixels
    if not picture.has_alpha:
        return pixels
    level = white(pixels.dtype)

    def flatten(rows: np.ndarray) -> np.ndarray:
        colours = on_white(rows[..., :-1], rows[..., -1:] / np.float32(level), level)
        return (colours if rows.dtype.kind == "f" else np.rint(colours)).astype(rows.dtype)

    return mapped(pixels, flatten, channels=pixels.shape[2] - 1)
