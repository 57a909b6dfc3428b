"""Any picture or array as a model's input: float32 HxWxC in 0-1, at the size it was trained on."""

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats.models import Model
from cnn_cli.formats.picture import Picture, luma, white, with_channels
from cnn_cli.geometry import by
from cnn_cli.runtime.digit import frame_digit
from cnn_cli.runtime.planes import resize


def prepare_picture(picture: Picture, model: Model) -> np.ndarray:
    """The first frame of `picture`, ready for `model`."""
    pixels = picture.pixels
    is_float = pixels.dtype.kind == "f"
    scale = _array_scale(pixels, model) if is_float else white(pixels.dtype)
    return _prepare(pixels, scale, picture.has_alpha, model)


def prepare_array(array: np.ndarray, model: Model) -> np.ndarray:
    """An array that is on the scale of the model's training data, ready for `model`."""
    height, width, channels = shape = model.network.input.shape
    pixels = with_channels(array)
    if pixels.shape != shape and pixels.shape == (channels, height, width):
        pixels = pixels.transpose(1, 2, 0)
    if pixels.ndim != 3 or not pixels.size or pixels.shape[2] not in (1, 3, channels):
        raise CnnError(
            f"it is {by(array.shape)}, and the model takes one {by(shape)} picture",
            f"Save it as HxW or HxWx{channels}.",
        )
    return _prepare(pixels, _array_scale(pixels, model), False, model)


def _array_scale(pixels: np.ndarray, model: Model) -> float:
    """The model's scale, unless the array is plainly on the other of 0-1 and 0-255."""
    if not np.isfinite(pixels).all():
        raise CnnError("it holds NaN or infinite values")
    scale = model.preprocessing.scale
    if scale == 1 and pixels.dtype == np.uint8 and pixels.max() > 1:
        return 255.0
    if pixels.dtype.kind in "bf" and pixels.min() >= 0 and pixels.max() <= 1:
        return 1.0
    return scale


def _prepare(pixels: np.ndarray, scale: float, has_alpha: bool, model: Model) -> np.ndarray:
    shape = model.network.input.shape
    is_digit = model.preprocessing.framing == "digit"
    if has_alpha and (is_digit or shape.channels not in (2, 4)):
        colour, alpha = np.split(np.divide(pixels, scale, dtype=np.float32), [-1], axis=2)
        backdrop = _contrasting_backdrop(colour, alpha) if is_digit else np.float32(1)
        pixels, scale = colour * alpha + backdrop * (1 - alpha), 1
    if is_digit:
        pixels, scale = frame_digit(pixels, scale)[..., None], 1
    pixels = np.divide(resize(pixels, shape.extent), scale, dtype=np.float32)
    return np.ascontiguousarray(_with_channel_count(pixels, shape.channels))


def _contrasting_backdrop(colour: np.ndarray, alpha: np.ndarray) -> np.ndarray:
    """Black or white behind bare strokes; behind a card that holds a digit, the card's colour."""
    shown = colour[alpha[..., 0] >= alpha.max() / 2]
    usual = np.median(shown[:: len(shown) // 10_000 + 1], axis=0)
    is_card = np.mean(np.abs(shown - usual).max(axis=1) > 0.3) > 0.005 and alpha.mean() > 0.3
    return usual if is_card else np.full_like(usual, usual.mean() < 0.5)


def _with_channel_count(pixels: np.ndarray, wanted: int) -> np.ndarray:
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
    return np.dstack([colour, np.ones_like(pixels[..., 0]) if present % 2 else pixels[..., -1]])
