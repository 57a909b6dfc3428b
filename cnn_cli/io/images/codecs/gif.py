"""GIF, through Pillow, because libvips does not notice that an animation is truncated."""

from collections.abc import Iterator
from dataclasses import replace
from itertools import islice, pairwise
from typing import BinaryIO

import numpy as np
from PIL import Image
from PIL.GifImagePlugin import GifImageFile

from cnn_cli.io.files.contents import FileOrBytes, contents
from cnn_cli.io.images.boundaries import StreamBuffer, gif_blocks, gif_screen_end
from cnn_cli.io.images.codecs import via_pillow
from cnn_cli.io.images.picture import Encoding, Picture, check_size

_TRANSPARENT = 255
_MEDIAN_CUT = Image.Quantize.MEDIANCUT
"""The method that keeps every colour if they fit, which the default octree does not."""


def read(file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    data = contents(file)
    # The blocks are checked first. Pillow reads a file that is cut between two frames as a shorter
    # animation, and allocates a frame however far it reaches beyond the screen.
    try:
        rights, bottoms = zip(*islice(_corners(data), 2 if first_only else None), strict=True)
    except EOFError:
        raise ValueError("its end is missing") from None
    check_size(max(bottoms), max(rights), len(rights) - 1, max_pixels)
    picture = via_pillow.read(data, max_pixels, GifImageFile, first_only)
    # A GIF counts repeats, not plays, and plays once if it gives no count.
    return replace(picture, plays=1 if picture.plays < 0 else picture.plays and picture.plays + 1)


def _corners(data: bytes) -> Iterator[tuple[int, int]]:
    """The bottom right corner of the screen, and then of each frame."""
    buffer, count = StreamBuffer(data), 0
    yield buffer.unpack("<HH", 6)
    for place in gif_blocks(buffer, gif_screen_end(buffer)):
        # Some programs leave out the trailer. After a still's only frame, nothing else is lost.
        if (place, count) == (len(data), 1) and b"NETSCAPE2.0" not in data:
            return
        if data.startswith(b",", place):
            left, top, width, height = buffer.unpack("<4H", place + 1)
            yield left + width, top + height
            count += 1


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
    """The frame with a palette, whose last entry stands for the hidden pixels if there are any."""
    pixels = colours[..., :3].copy()
    if not hidden.any():
        return Image.fromarray(pixels).quantize(256, _MEDIAN_CUT)
    pixels[hidden] = pixels[np.unravel_index(hidden.argmin(), hidden.shape)]
    indexed = Image.fromarray(pixels).quantize(_TRANSPARENT, _MEDIAN_CUT)
    indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
    indexed.paste(_TRANSPARENT, mask=Image.fromarray(hidden))
    indexed.info["transparency"] = _TRANSPARENT
    return indexed
