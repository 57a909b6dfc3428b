"""GIF, through Pillow: libvips accepts half an animation."""

from dataclasses import replace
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
    frames = [_indexed(image) for image in via_pillow.images(picture, encoding)]
    repeats = None if picture.plays == 1 else max(picture.plays - 1, 0)
    # A frame must be cleared away, or it would show through the next one's transparent parts.
    disposal = 2 if picture.has_alpha else 1
    via_pillow.write(picture, frames, stream, "GIF", loop=repeats, disposal=disposal)


def _indexed(image: Image.Image) -> Image.Image:
    """With a palette that is exact if the colours fit, which Pillow's own for RGBA is not."""
    pixels = np.array(image.convert("RGBA"))
    hidden = pixels[..., 3] < 128
    if not hidden.any():
        return image.convert("RGB").quantize(256)
    pixels[hidden] = pixels[np.unravel_index(hidden.argmin(), hidden.shape)]
    indexed = Image.fromarray(pixels[..., :3]).quantize(_TRANSPARENT)
    indexed.putpalette(bytes(indexed.getpalette() or []).ljust(3 * 256, b"\0"))
    indexed.paste(_TRANSPARENT, mask=Image.fromarray(hidden))
    indexed.info["transparency"] = _TRANSPARENT
    return indexed
