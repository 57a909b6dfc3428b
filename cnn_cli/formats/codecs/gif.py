"""GIF, through Pillow: libvips accepts half an animation."""

from dataclasses import replace
from itertools import pairwise
from typing import BinaryIO

import numpy as np
from PIL import Image

from cnn_cli.formats.codecs import via_pillow
from cnn_cli.formats.picture import Encoding, Picture
from cnn_cli.formats.stored import Stored, contents

_TRANSPARENT = 255


def read(stored: Stored, max_pixels: int) -> Picture:
    data = contents(stored)
    # Pillow takes a file that is cut between two frames for a shorter animation.
    if not data.endswith(b";") and b"\0;" not in data[-64:]:
        raise ValueError("its end is missing")
    picture = via_pillow.read(data, max_pixels, "GIF")
    # A GIF counts repeats, not plays, and plays once if it gives no count.
    return replace(picture, plays=1 if picture.plays < 0 else picture.plays and picture.plays + 1)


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
    """With a palette that is exact if the colours fit, which Pillow's own for RGBA is not."""
    pixels = colours[..., :3].copy()
    if not hidden.any():
        return Image.fromarray(pixels).quantize(256)
    pixels[hidden] = pixels[np.unravel_index(hidden.argmin(), hidden.shape)]
    indexed = Image.fromarray(pixels).quantize(_TRANSPARENT)
    indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
    indexed.paste(_TRANSPARENT, mask=Image.fromarray(hidden))
    indexed.info["transparency"] = _TRANSPARENT
    return indexed
