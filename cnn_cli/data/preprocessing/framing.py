"""Any picture or array as a model's input: HxWxC, at the size that it was trained on."""

from collections.abc import Callable

import numpy as np
from PIL import Image

from cnn_cli.data.preprocessing.digit import frame_digit
from cnn_cli.data.preprocessing.planes import resize
from cnn_cli.errors import CnnError
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.images.formats import read_picture
from cnn_cli.io.images.picture import Picture, luma, with_channels
from cnn_cli.io.units import PixelRange, Units, levels_of
from cnn_cli.models.model import Model

MAX_PIXELS = 250_000_000
MOST_READERS = 8
"""Each holds a whole decoded photograph."""

_CROPPED_SHARE = 0.95
"""How much of the shorter side the ImageNet networks are tested on."""
_REDUCING_GAP = 3.0
"""Blocks are averaged first, down to this many times the size, which the result does not show."""


def read_input(
    data: bytes,
    name: str,
    shape: Shape,
    framing: str,
    units: Units,
    on_decoded: Callable[[Picture], None] = lambda _: None,
) -> np.ndarray:
    """A picture file as training and prediction both see it: uint8, or float32 with white at 1.

    An error names `name`.
    """
    # A digit may be a small part of its picture.
    enough = {"resize": max(shape.extent), "crop": _before_crop(max(shape.extent)), "digit": 0}
    picture = read_picture(data, name, MAX_PIXELS, enough[framing])
    try:
        pixels = fit_picture(picture, shape, framing, units)
    except CnnError as error:
        raise CnnError(f"{name}: {error.message}", error.hint) from error
    on_decoded(picture)
    return pixels


def to_unit(pixels: np.ndarray) -> np.ndarray:
    """What `read_input` gave, as float32 with white at 1."""
    return np.divide(pixels, 255, dtype=np.float32) if pixels.dtype == np.uint8 else pixels


def prepare_array(array: np.ndarray, model: Model) -> np.ndarray:
    """One picture's array, ready for `model`: float32 with white at 1."""
    height, width, channels = shape = model.network.input.shape
    pixels = with_channels(array)
    if pixels.shape != shape and pixels.shape == (channels, height, width):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in (1, 3, channels):
        raise CnnError(
            f"it is {format_shape(array.shape)}, "
            f"and the model takes one {format_shape(shape)} picture",
            f"Save it as HxW or HxWx{channels}.",
        )
    steps = model.preprocessing
    pixels, scale = from_black(pixels, steps.units.range_of(pixels))
    return to_unit(fit(pixels, shape, steps.framing, scale))


def from_black(pixels: np.ndarray, span: PixelRange) -> tuple[np.ndarray, float]:
    """The pixels with black at 0, and their value of white."""
    return np.subtract(pixels, span.black, dtype=np.float32) if span.black else pixels, span.scale


def fit(pixels: np.ndarray, shape: Shape, framing: str, scale: float) -> np.ndarray:
    """HxWxC pixels with white at `scale`, as `read_input` gives them. Eight bits stay eight."""
    if framing == "digit":
        pixels, scale = frame_digit(pixels, scale).ink[..., None], 1
    is_eight_bit = pixels.dtype == np.uint8 and scale == 255
    if framing == "crop":
        box = _middle(pixels.shape[:2], shape.extent)
        bicubic = Image.Resampling.BICUBIC
        pixels = resize(pixels, shape.extent, bicubic, box=box, reducing_gap=_REDUCING_GAP)
    else:
        pixels = resize(pixels, shape.extent, reducing_gap=_REDUCING_GAP)
    pixels = _with_channel_count(pixels, shape.channels, scale)
    if not is_eight_bit:
        return np.divide(pixels, scale, dtype=np.float32, order="C")
    rounded = pixels if pixels.dtype == np.uint8 else np.rint(pixels).clip(0, 255)
    return np.ascontiguousarray(rounded, np.uint8)


def fit_picture(picture: Picture, shape: Shape, framing: str, units: Units) -> np.ndarray:
    """The first frame of `picture`, as `read_input` gives it."""
    if shape.channels in (2, 4) and framing != "digit":
        pixels, scale = from_black(picture.pixels, units.range_of(picture.pixels, is_picture=True))
    else:
        pixels, scale = opaque(picture, units, framing == "digit")
    return fit(pixels, shape, framing, scale)


def opaque(picture: Picture, units: Units, is_digit: bool) -> tuple[np.ndarray, float]:
    """The first frame without alpha and with black at 0, and its value of white."""
    pixels = picture.pixels
    colour = pixels[..., :-1] if picture.has_alpha else pixels
    colour, scale = from_black(colour, units.range_of(colour, is_picture=True))
    if not picture.has_alpha:
        return colour, scale
    if pixels.dtype == np.uint8 and pixels.shape[2] in (2, 4) and not is_digit:
        # Pillow spares a large picture its copies as floats.
        image = Image.fromarray(pixels)
        paper = Image.new(image.mode.removesuffix("A"), image.size, "white")
        paper.paste(image, mask=image)
        return with_channels(np.asarray(paper)), scale
    # Alpha is a share, which has a scale of its own whatever the colours' units are.
    alpha = pixels[..., -1:]
    full = 255 if alpha.dtype == np.uint8 else levels_of(alpha).usual_white or 1
    colour = np.divide(colour, scale, dtype=np.float32)
    alpha = np.divide(alpha, full, dtype=np.float32)
    backdrop = _contrasting_backdrop(colour, alpha) if is_digit else np.float32(1)
    return colour * alpha + backdrop * (1 - alpha), 1


def _before_crop(side: int) -> int:
    return int(side / _CROPPED_SHARE)


def _middle(present: tuple[int, ...], extent: Pair) -> tuple[float, ...]:
    """Pillow's box for what is left of a picture after scaling it and cutting `extent` out."""
    sides = list(zip(present, extent, strict=True))
    fixed, wanted = max(sides, key=lambda side: side[1] / side[0])
    spans = []
    for length, kept in sides:
        scaled = max(length * _before_crop(wanted) // fixed, kept)
        start = round((scaled - kept) / 2)
        spans.append((start * length / scaled, (start + kept) * length / scaled))
    (top, bottom), (left, right) = spans
    return left, top, right, bottom


def _contrasting_backdrop(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Black or white behind bare strokes; behind a card that holds a digit, the card's colour."""
    shown = colour[alpha[..., 0] >= alpha.max() / 2]
    usual = np.median(shown[:: len(shown) // 10_000 + 1], axis=0)
    is_card = np.mean(np.abs(shown - usual).max(axis=1) > 0.3) > 0.005 and alpha.mean() > 0.3
    return usual if is_card else np.full_like(usual, usual.mean() < 0.5)


def _with_channel_count(pixels: np.ndarray, wanted: int, scale: float) -> np.ndarray:
    """Grey, grey and alpha, colour, or colour and alpha, as any other of these."""
    present = pixels.shape[2]
    if present == wanted:
        return pixels
    if max(present, wanted) > 4:
        raise CnnError(f"the model takes {wanted} channels, not {present}")
    colour = pixels[..., : 3 if present > 2 else 1]
    if wanted > 2:
        colour = np.broadcast_to(colour, (*pixels.shape[:2], 3))
    elif present > 2:
        colour = luma(colour)
    if wanted % 2:
        return colour
    return np.dstack(
        [colour, np.full_like(colour[..., 0], scale) if present % 2 else pixels[..., -1]]
    )
