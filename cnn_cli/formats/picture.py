"""A decoded picture, and what is kept of its file."""

from dataclasses import dataclass
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError

MAX_PIXELS = 1_000_000_000


class Calibration(NamedTuple):
    """ImageJ's account of a stack, and how many pixels make one of the units that it names."""

    description: str
    resolution: tuple[float, float]
    """Down, then across."""


@dataclass(frozen=True)
class Picture:
    frames: list[np.ndarray]
    """Upright HxWxC arrays of uint8, uint16 or floats. A TIFF's pages may differ in size."""
    has_alpha: bool = False
    """Whether the last channel of every frame is alpha, not premultiplied."""
    profile: bytes | None = None
    dpi: tuple[float, float] | None = None
    """Down, then across."""
    delays: tuple[int, ...] = ()
    """Milliseconds for each frame of an animation."""
    plays: int = 0
    """How often an animation plays; 0 is for ever."""
    lossless: bool = False
    """Set for a lossless WebP, which is written the same way."""
    colour_chunks: tuple[tuple[bytes, bytes], ...] = ()
    """The chunks in which a PNG describes its colours without a profile."""
    calibration: Calibration | None = None

    @property
    def pixels(self) -> np.ndarray:
        return self.frames[0]


class Encoding(NamedTuple):
    quality: int | None = None
    threads: int = 1

    @property
    def lossy_quality(self) -> int:
        return self.quality or 90


def white(dtype: np.dtype) -> float:
    """The value of white, and of opaque alpha."""
    return float(np.iinfo(dtype).max) if dtype.kind == "u" else 1.0


def with_channels(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., None] if pixels.ndim == 2 else pixels


def check_size(height: int, width: int, frames: int, max_pixels: int) -> None:
    """Refuse a picture on the word of its header, before any memory is taken for it."""
    if (count := height * width * frames) > max_pixels:
        raise CnnError(f"it has {count:,} pixels, and the limit is {max_pixels:,}")
