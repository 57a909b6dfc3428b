"""A contact sheet: maps in a grid, each above its label."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cnn_cli.formats.picture import white

LEAST_TILE = 128


def contact_sheet(tiles: Sequence[np.ndarray], labels: Sequence[str]) -> np.ndarray:
    """Tiles are HxWx1 or HxWx3, of one type. Small ones are enlarged by repeating pixels."""
    zoom = -(-LEAST_TILE // max(max(tile.shape[:2]) for tile in tiles))
    height, width = (zoom * max(tile.shape[axis] for tile in tiles) for axis in (0, 1))
    size = max(12, width // 24)
    font = ImageFont.load_default(size)
    gap = size // 2
    width = max(width, *(math.ceil(font.getlength(label)) for label in labels))
    columns = len(tiles) if len(tiles) <= 3 else math.ceil(math.sqrt(len(tiles)))
    down, across = height + 2 * size, width + gap
    lettering = Image.new(
        "L", (columns * across + gap, -(-len(tiles) // columns) * down + gap), 255
    )
    corners = [(gap + i // columns * down, gap + i % columns * across) for i in range(len(tiles))]
    for (top, left), label in zip(corners, labels, strict=True):
        ImageDraw.Draw(lettering).text((left, top + height + size // 4), label, 0, font)
    dtype, channels = tiles[0].dtype, max(tile.shape[2] for tile in tiles)
    sheet = np.asarray(lettering, dtype) * dtype.type(white(dtype) // 255)
    sheet = sheet[..., None].repeat(channels, axis=2)
    for (top, left), tile in zip(corners, tiles, strict=True):
        large = tile.repeat(zoom, axis=0).repeat(zoom, axis=1)
        sheet[top : top + large.shape[0], left : left + large.shape[1]] = large
    return sheet
