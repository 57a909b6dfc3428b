"""A picture drawn in the terminal, two pixels to a character."""

import os
import sys

import numpy as np
from PIL import Image
from rich.console import Console

_SHADES = " .:-=+*#%@"
_HALF = "\u2580"


def draw(pixels: np.ndarray) -> None:
    """Draw 8-bit pixels, HxWx1 or HxWx3, on stderr."""
    columns, lines = Console(stderr=True).size
    image = Image.fromarray(pixels[..., 0] if pixels.shape[2] == 1 else pixels).convert("RGB")
    zoom = min(columns / image.width, 2 * max(lines - 3, 1) / image.height, 4)
    width, rows = max(int(image.width * zoom), 1), max(int(image.height * zoom / 2), 1)
    if os.environ.get("NO_COLOR") or not _HALF.encode(sys.stderr.encoding, "ignore"):
        grey = np.asarray(image.convert("L").resize((width, rows), Image.Resampling.BOX), int)
        text = ["".join(_SHADES[shade] for shade in row) for row in grey * len(_SHADES) // 256]
    else:
        small = np.asarray(image.resize((width, 2 * rows), Image.Resampling.BOX))
        # The character's top half takes the foreground colour, and its bottom the background.
        cell = "\x1b[38;2;{};{};{};48;2;{};{};{}m" + _HALF
        pairs = np.concatenate([small[::2], small[1::2]], axis=2).tolist()
        text = ["".join(cell.format(*colours) for colours in row) + "\x1b[0m" for row in pairs]
    print(*text, sep="\n", file=sys.stderr)
