"""Which of an input's values are black and white, where its type does not say."""

from contextlib import suppress
from math import ceil, log2

import numpy as np

from cnn_cli.io.images.picture import Picture
from cnn_cli.io.images.rows import Pixels, each_strip
from cnn_cli.io.units import PixelRange, Units, UnknownUnitsError, combined, levels_of

_JUDGED_VALUES = 1_000_000
_LARGEST = 1e37
_OVERSHOOT = 1.25


def judged_range(picture: Picture) -> PixelRange:
    """The range that a model of photos would read the frames in, if they can be seen in it.

    Otherwise white is the next power of two, which a few stray pixels cannot move.
    """
    step = sum(frame.size for frame in picture.frames) // _JUDGED_VALUES // 6 * 6 + 1
    samples = [_sample(frame, picture.has_alpha, step) for frame in picture.frames]
    levels = combined([levels_of(each) for each in samples])
    if not (reach := max(levels.bright, -levels.lowest)):
        return PixelRange(0.0, 1.0)
    with suppress(UnknownUnitsError):
        usual = Units().range_for(levels, picture.pixels.dtype)
        is_washed_out = np.median(np.concatenate(samples)) > 1.01 * usual.white
        if usual.white / 255 <= reach <= usual.white * _OVERSHOOT and not is_washed_out:
            return usual
    white = 2.0 ** ceil(log2(reach))
    return PixelRange(-white if levels.kind == "signed" else 0.0, white)


def _sample(frame: Pixels, has_alpha: bool, step: int) -> np.ndarray:
    def finite(top: int, rows: np.ndarray) -> np.ndarray:
        values = rows[..., : rows.shape[2] - has_alpha].ravel()[::step].astype(np.float64)
        return values[abs(values) < _LARGEST]

    values = np.concatenate(list(each_strip(frame, finite, 1)))
    return values if len(values) else np.zeros(1)
