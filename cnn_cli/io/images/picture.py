"""A decoded picture, with the metadata that is kept from its file."""

from dataclasses import dataclass, replace
from math import prod
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.io.images.rows import LazyPixels, Pixels, copy, mapped, whole

MAX_PIXELS = 1_000_000_000
# A padded input or a result may hold this many times the input's values, and this many more.
GROWTH, ALLOWANCE = 64, 1 << 27
MILLIMETRES_PER_INCH = 25.4
DEFAULT_DELAY = 100
LUMA = (0.299, 0.587, 0.114)


class Calibration(NamedTuple):
    """ImageJ's or OME's description of a stack, and how many pixels make a unit of length."""

    description: str
    resolution: tuple[float, float]
    """Down, then across."""
    unit: int
    """The value of TIFF's ResolutionUnit tag."""
    stride: tuple[int, int] = (1, 1)
    """The stride of the filters that were applied, which makes each pixel that much larger."""


@dataclass(frozen=True)
class Picture:
    frames: list[Pixels]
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
    """The chunks in which a PNG describes its colours. `profile` says the same."""
    calibration: Calibration | None = None
    page_dpis: tuple[tuple[float, float] | None, ...] = ()
    """For each page of a TIFF, since a scanner may be set differently for each."""

    @property
    def pixels(self) -> Pixels:
        return self.frames[0]

    @property
    def timing(self) -> tuple[int, ...]:
        """Each frame's delay, with a default if the picture was not an animation."""
        return self.delays or (DEFAULT_DELAY,) * len(self.frames)


class Encoding(NamedTuple):
    quality: int | None = None
    threads: int = 1

    @property
    def lossy_quality(self) -> int:
        return self.quality or 90


def white(dtype: np.dtype) -> float:
    """The value of white, and of opaque alpha."""
    return 256.0**dtype.itemsize - 1 if dtype.kind == "u" else 1.0


def with_channels(pixels: np.ndarray) -> np.ndarray:
    return pixels[..., None] if pixels.ndim == 2 else pixels


def upright(picture: Picture, orientation: int) -> Picture:
    """Apply an EXIF orientation. 5 to 8 swap the axes, then mirror as 1 to 4 do."""
    if not 1 < orientation <= 8:
        return picture
    frames, dpi = list(map(whole, picture.frames)), picture.dpi
    if orientation > 4:
        frames, dpi = [frame.swapaxes(0, 1) for frame in frames], dpi and dpi[::-1]
    down, across = ((1, 1), (1, -1), (-1, -1), (-1, 1))[(orientation - 1) % 4]
    return replace(picture, frames=[frame[::down, ::across] for frame in frames], dpi=dpi)


def joined(pictures: list[Picture]) -> Picture:
    """One picture with the frames of them all, and the metadata of the first."""
    has_alpha = any(each.has_alpha for each in pictures)
    frames = [
        frame if each.has_alpha == has_alpha else with_opaque_alpha(frame)
        for each in pictures
        for frame in each.frames
    ]
    return replace(pictures[0], frames=frames, has_alpha=has_alpha)


def with_opaque_alpha(pixels: Pixels, opaque: float | None = None) -> LazyPixels:
    level = white(pixels.dtype) if opaque is None else opaque

    def extend(rows: np.ndarray) -> np.ndarray:
        extended = np.full((*rows.shape[:2], rows.shape[2] + 1), level, rows.dtype)
        copy(extended[..., :-1], rows)
        return extended

    return mapped(pixels, extend, channels=pixels.shape[2] + 1)


def luma(colours: np.ndarray, real: type[np.floating] = np.float32) -> np.ndarray:
    """The grey of HxWx3 colours, as HxWx1, by ITU-R BT.601 as in Pillow and OpenCV."""
    red, green, blue = (colours[..., index] * real(share) for index, share in enumerate(LUMA))
    return (red + green + blue)[..., None]


def check_size(height: int, width: int, frames: int, max_pixels: int) -> None:
    """Call this with the size in a file's header, before memory is allocated for the pixels."""
    if (count := height * width * frames) > max_pixels:
        raise CnnError(
            f"it has {count:,} pixels, and the limit is {max_pixels:,}",
            "convolve and pool take a higher --max-pixels.",
        )


def check_growth(what: str, shape: tuple[int, ...], input_values: int, hint: str = "") -> None:
    count, limit = prod(shape), GROWTH * input_values + ALLOWANCE
    if count > limit:
        raise CnnError(
            f"{what} would be {format_shape(shape)}: {count:,} values, and the limit is {limit:,}",
            hint or "Use less padding or dilation, or a smaller kernel.",
        )
