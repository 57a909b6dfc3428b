"""GIF, through Pillow: libvips accepts half an animation."""

import struct
from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import GifImageFile

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.codecs import via_pillow
from cnn_cli.io.images.picture import Encoding, Picture, check_size

_TRANSPARENT = 255
_FRAME, _EXTENSION, _END = b",!;"
_MEDIAN_CUT = Image.Quantize.MEDIANCUT
"""The method that keeps every colour if they fit, which the default octree does not."""


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    data = contents(file)
    # Pillow takes a file that is cut between two frames for a shorter animation, and makes room
    # for a frame however far it reaches beyond the screen.
    try:
        rights, bottoms = zip(*islice(_corners(data), 2 if first_only else None), strict=True)
    except (IndexError, struct.error):
        raise ValueError("its end is missing") from None
    check_size(max(bottoms), max(rights), len(rights) - 1, max_pixels)
    picture = via_pillow.read(data, max_pixels, GifImageFile, first_only)
    # A GIF counts repeats, not plays, and plays once if it gives no count.
    return replace(picture, plays=1 if picture.plays < 0 else picture.plays and picture.plays + 1)


def _corners(data: bytes) -> Iterator[tuple[int, int]]:
    """The bottom right corner of the screen, and then of each frame."""
    width, height, flags = struct.unpack_from("<HHB", data, 6)
    yield width, height
    place = 13 + _palette_bytes(flags)
    # Some programs leave out the last byte. Only an animation could be missing more than that.
    last = -1 if b"NETSCAPE2.0" in data else len(data)
    count = 0
    while (place, count) != (last, 1) and (kind := data[place]) != _END:
        place += 1
        if kind == _FRAME:
            left, top, width, height, flags = struct.unpack_from("<4HB", data, place)
            yield left + width, top + height
            place, count = place + 9 + _palette_bytes(flags), count + 1
        if kind in (_FRAME, _EXTENSION):
            # One byte, then pieces that each start with their length; the last is empty.
            place += 1
            while data[place]:
                place += 1 + data[place]
            place += 1


def _palette_bytes(flags: int) -> int:
    return 6 << (flags & 7) if flags & 128 else 0


def write(picture: Picture, stream: BinaryIO, encoding: Encoding) -> None:
    colours = [np.asarray(each.convert("RGBA")) for each in via_pillow.images(picture, encoding)]
    hidden = [pixels[..., 3] < 128 for pixels in colours]
    if not picture.has_alpha:
        # What is unchanged shows through from the frame before, and takes no room in the palette.
        hidden[1:] = [(now == before).all(axis=2) for before, now in pairwise(colours)]
    frames = list(map(_indexed, colours, hidden))
    repeats = None if picture.plays == 1 else max(picture.plays - 1, 0)
    # A frame must be cleared away, or it would show through the next one's transparent parts.
    disposal = 2 if picture.has_alpha else 1
    via_pillow.write(picture, frames, stream, "GIF", loop=repeats, disposal=disposal)


def _indexed(colours: np.ndarray, hidden: np.ndarray) -> Image.Image:
    """With a palette, whose last entry stands for the hidden pixels if there are any."""
    pixels = colours[..., :3].copy()
    if not hidden.any():
        return Image.fromarray(pixels).quantize(256, _MEDIAN_CUT)
    pixels[hidden] = pixels[np.unravel_index(hidden.argmin(), hidden.shape)]
    indexed = Image.fromarray(pixels).quantize(_TRANSPARENT, _MEDIAN_CUT)
    indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
    indexed.paste(_TRANSPARENT, mask=Image.fromarray(hidden))
    indexed.info["transparency"] = _TRANSPARENT
    return indexed
