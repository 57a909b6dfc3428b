"""A contact sheet: maps in a grid, each above its label."""

import math
from collections.abc import Sequence

import numpy as np
from PIL import Image, ImageDraw, ImageFont

from cnn_cli.io.images.picture import check_growth, white

LEAST_TILE = 128


def contact_sheet(tiles: Sequence[np.ndarray], labels: Sequence[str]) -> np.ndarray:
    """Tiles are HxWx1 or HxWx3, of one type. Small ones are enlarged by repeating pixels."""
    zoom = -(-LEAST_TILE // max(max(tile.shape[:2]) for tile in tiles))
    height, width = (zoom * max(tile.shape[axis] for tile in tiles) for axis in (0, 1))
    size = max(12, min(width // 24, height // 6))
    font = ImageFont.load_default(size)
    gap = size // 2
    width = max(width, *(math.ceil(font.getlength(label)) for label in labels))
    columns = len(tiles) if len(tiles) <= 3 else math.ceil(math.sqrt(len(tiles)))
    down, across = height + 2 * size, width + gap
    extent = -(-len(tiles) // columns) * down + gap, columns * across + gap
    dtype, channels = tiles[0].dtype, max(tile.shape[2] for tile in tiles)
    values = sum(tile.size for tile in tiles)
    check_growth("the sheet", (*extent, channels), values, "Leave out --sheet.")
    sheet = np.full((*extent, channels), white(dtype), dtype)
    for index, (tile, label) in enumerate(zip(tiles, labels, strict=True)):
        cell = sheet[gap + index // columns * down :, gap + index % columns * across :]
        large = tile.repeat(zoom, axis=0).repeat(zoom, axis=1) if zoom > 1 else tile
        cell[: large.shape[0], : large.shape[1]] = large
        caption = Image.new("L", (width, 2 * size), 255)
        ImageDraw.Draw(caption).text((0, size // 4), label, 0, font)
        levels = np.asarray(caption, dtype) * dtype.type(white(dtype) // 255)
        cell[height:down, :width] = levels[..., None]
    return sheet
