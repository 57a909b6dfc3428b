"""The picture that a heatmap is drawn over, and where a model's input lies in it."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from cnn_cli.errors import CnnError
from cnn_cli.formats.fitting import flattened
from cnn_cli.formats.inputs import Input
from cnn_cli.formats.pictures import read_picture
from cnn_cli.formats.rows import whole
from cnn_cli.inference.drawing import viewable
from cnn_cli.inference.predict import is_array
from cnn_cli.nn.ops import Shape
from cnn_cli.runtime.ink import find_ink
from cnn_cli.runtime.planes import bounds, resize
from cnn_cli.runtime.preprocessing import MAX_PIXELS, fit, to_unit

_LEAST_SIDE, _MOST_SIDE = 224, 1024
_SEARCH_SIDE = 400
_INSETS = (0, 0.1, 0.2)
"""How far inside the largest mark a digit is sought, since that mark may be a card or a frame."""
_LEAST_COVERED = 0.8


class Backdrop(NamedTuple):
    pixels: np.ndarray
    """HxWx3 uint8."""
    rows: np.ndarray
    columns: np.ndarray
    """Each one's place in the model's input, where pixels' centres are whole numbers."""


def backdrop_of(source: Input, data: bytes, framed: np.ndarray, framing: str) -> Backdrop:
    """The upright picture; or `framed`, the model's input, if that cannot be placed in one."""
    if not is_array(source, data):
        picture = read_picture(data, source.label, MAX_PIXELS, _MOST_SIDE)
        pixels = _fitted(viewable(whole(flattened(picture))), _LEAST_SIDE, _MOST_SIDE)
        if framing != "digit":
            return Backdrop(pixels, *(_places(pixels, framed, framing, axis) for axis in (0, 1)))
        if found := _around_digit(pixels, to_unit(framed)[..., 0]):
            return found
    pixels = _fitted(viewable(framed), _LEAST_SIDE, _MOST_SIDE)
    return Backdrop(pixels, *(_places(pixels, framed, "resize", axis) for axis in (0, 1)))


def _fitted(pixels: np.ndarray, least: int, most: int) -> np.ndarray:
    longest = max(pixels.shape[:2])
    zoom = min(max(longest, least), most) / longest
    height, width = (max(round(side * zoom), 1) for side in pixels.shape[:2])
    return resize(pixels, (height, width))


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


def _around_digit(pixels: np.ndarray, digit: np.ndarray) -> Backdrop | None:
    """Matches the box around the picture's ink with the box around the framed digit."""
    inner = bounds(digit > 0.2 * digit.max())
    box = np.array([(0, 0), pixels.shape[:2]], float)
    for inset in _INSETS:
        (top, left), (bottom, right) = np.rint(box + np.outer([inset, -inset], box[1] - box[0]))
        part = pixels[int(top) : int(bottom) + 1, int(left) : int(right) + 1]
        try:
            ink = find_ink(to_unit(_fitted(part, 1, _SEARCH_SIDE)))
        except CnnError:
            return None
        rows, columns = bounds(ink > 0.2)
        corners = np.array([(rows.start, columns.start), (rows.stop, columns.stop)])
        found = corners * np.divide(part.shape[:2], ink.shape) + (top, left)
        if _share_covered(ink[rows, columns], digit[inner]) > _LEAST_COVERED:
            lines = [
                np.polyfit(found[:, axis] - 0.5, [span.start - 0.5, span.stop - 0.5], 1)
                for axis, span in enumerate(inner)
            ]
            places = map(np.polyval, lines, map(np.arange, pixels.shape[:2]))
            return Backdrop(pixels, *places)
        box = box if inset else found
    return None


def _share_covered(ink: np.ndarray, digit: np.ndarray) -> float:
    """How much of the ink lies under the framed digit, whose strokes may be thicker."""
    small = resize(ink, (digit.shape[0], digit.shape[1]), Image.Resampling.BOX)
    return float(small[digit > 0.1].sum() / small.sum())
