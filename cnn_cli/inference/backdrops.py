"""The picture that a heatmap is drawn over, and where a model's input lies in it."""

from typing import NamedTuple

import numpy as np

from cnn_cli.data.preprocessing.digit import INKED, frame_digit
from cnn_cli.data.preprocessing.framing import MAX_PIXELS, fit, opaque
from cnn_cli.data.preprocessing.planes import corners, with_longest_side
from cnn_cli.geometry import Pair
from cnn_cli.graph.tensors import Shape
from cnn_cli.inference.batching import is_array
from cnn_cli.inference.drawing import viewable
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images.formats import read_picture
from cnn_cli.models.model import Preprocessing

_LEAST_SIDE, _MOST_SIDE = 224, 1024


class Backdrop(NamedTuple):
    pixels: np.ndarray
    """HxWx3 uint8."""
    rows: np.ndarray
    columns: np.ndarray
    """Where each row and column lies in the model's input, whose pixels are at whole numbers."""


def backdrop_of(source: Input, data: bytes, framed: np.ndarray, steps: Preprocessing) -> Backdrop:
    """The upright picture. For an array it is `framed`, which is the model's input."""
    if is_array(source, data):
        pixels = _shown(steps.units.viewable(framed))
        return Backdrop(pixels, *(_places(pixels, framed, "resize", axis) for axis in (0, 1)))
    is_digit = steps.framing == "digit"
    # A digit is found in the very pixels that the model's input came from.
    picture = read_picture(data, source.label, MAX_PIXELS, 0 if is_digit else _MOST_SIDE)
    pixels, scale = opaque(picture, steps.units, is_digit=False)
    is_eight_bit = pixels.dtype == np.uint8 and scale == 255
    pixels = _shown(pixels if is_eight_bit else steps.units.viewable(pixels / np.float32(scale)))
    if not is_digit:
        return Backdrop(pixels, *(_places(pixels, framed, steps.framing, axis) for axis in (0, 1)))
    extent = pixels.shape[0], pixels.shape[1]
    box = frame_digit(*opaque(picture, steps.units, is_digit)).box
    return Backdrop(pixels, *_digit_places(box * extent / picture.pixels.shape[:2], framed, extent))


def _shown(pixels: np.ndarray) -> np.ndarray:
    side = min(max(*pixels.shape[:2], _LEAST_SIDE), _MOST_SIDE)
    return with_longest_side(viewable(pixels), side)


def _places(pixels: np.ndarray, framed: np.ndarray, framing: str, axis: int) -> np.ndarray:
    """Found by framing a picture of coordinates, so that it cannot disagree with the framing."""
    ramp = np.indices(pixels.shape[:2], np.float32)[axis, ..., None]
    origins = fit(ramp, Shape(framed.shape[0], framed.shape[1], 1), framing, 1).mean(
        axis=(1 - axis, 2)
    )
    if not np.ptp(origins):
        return np.linspace(0, len(origins) - 1, pixels.shape[axis])
    line = np.polyfit(origins, np.arange(len(origins)), 1)
    return np.polyval(line, np.arange(pixels.shape[axis]))


def _digit_places(box: np.ndarray, framed: np.ndarray, extent: Pair) -> list[np.ndarray]:
    """Matches the digit's box in a picture of `extent` with the box around the framed digit."""
    inner = corners(framed[..., 0] > INKED * framed.max())
    lines = (np.polyfit(box[:, axis] - 0.5, inner[:, axis] - 0.5, 1) for axis in (0, 1))
    return list(map(np.polyval, lines, map(np.arange, extent)))
