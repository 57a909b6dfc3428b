"""Turning one input's feature maps into pixels, and noting what the user should know about it."""

from dataclasses import replace
from functools import cached_property
from math import ceil, floor, fsum, log2

import numpy as np
from numpy.typing import ArrayLike

from cnn_cli.filtering.chains import FeatureMap
from cnn_cli.filtering.display import choose_quantizer, rounding_noise, value_span
from cnn_cli.filtering.settings import FilterSettings
from cnn_cli.filtering.strips import Frame
from cnn_cli.io.images.picture import Picture, white
from cnn_cli.io.images.rows import Pixels, each_strip, mapped
from cnn_cli.io.units import DIM, PixelRange, combined, levels_of

MUCH_CLIPPING = 0.1
_JUDGED_VALUES = 1_000_000
_LARGEST = 1e37
_OVERSHOOT = 1.25
_LEAST_REACH = {1.0: 1 / 255, 255.0: 255 * DIM, 65535.0: 65535 * DIM}
"""For each usual white, how high values must reach to be drawn on its scale."""
_NEARLY_BLACK = 1 / 16


class Painter:
    def __init__(self, original: Picture, settings: FilterSettings, threads: int) -> None:
        self.original, self.settings, self.threads = original, settings, threads
        self.notes: list[str] = []
        self._clipped: dict[str, tuple[float, list[tuple[float, int]]]] = {}
        """By map: the sum of its kernel's weights, and each strip's clipped share and height."""

    def all_notes(self) -> list[str]:
        """Call it once everything is written, since pixels are made only then."""
        for total, strips in self._clipped.values():
            height = sum(rows for _, rows in strips) or 1
            if (share := fsum(share * rows for share, rows in strips) / height) > MUCH_CLIPPING:
                remedy = "--range offset, abs or stretch"
                if total > 1.01:
                    remedy = f"--normalize (the weights sum to {total:g}) or --range stretch"
                self.notes.append(f"{share:.0%} of the result is clipped; try {remedy}")
        return self.notes

    def span(self, maps: list[FeatureMap]) -> tuple[float, float]:
        """The values that --range stretch draws as black and white."""
        frames = [frame for map in maps for frame in map.frames if self.settings.range == "stretch"]
        low, high = value_span(frames, self.threads)
        noise = max(map(rounding_noise, frames), default=0)
        if 0 < high - low <= noise:
            # A dim picture's noise is smaller in proportion.
            originals = [Frame(each, self.original.has_alpha) for each in self.original.frames]
            if high - low <= noise * value_span(originals, self.threads)[1] / frames[0].white:
                return low, low
        return low, high

    def pixels(
        self, map: FeatureMap, index: int, dtype: np.dtype, span: tuple[float, float]
    ) -> Pixels:
        """Frame `index` of the map, as pixels of that type."""
        frame = map.frames[index]
        if dtype.kind == "f":
            stated = self.settings.pixel_range or PixelRange(0.0, frame.white)
            display = map.display(stated.black)
            return as_floats(
                frame, dtype, 1 if display.squashed else stated.scale, 1, display.black
            )
        shown = self.settings.pixel_range or self._input_range(self.original.frames[index].dtype)
        display = map.display(shown.black)
        range = self.settings.range or display.range
        quantizer = choose_quantizer(range, display, shown.scale, dtype, span)
        clips_unasked = range == "clip" and not self.settings.range and index == 0
        clipped = self._clipping_log(map) if clips_unasked else None

        def watch(rows: np.ndarray) -> np.ndarray:
            if frame.largest == np.inf and np.isnan(rows).any():
                self.notes.append("NaN is drawn as black")
            if clipped is not None:
                clipped.append(
                    (quantizer.clipped_share(rows[..., : frame.colour_count]), len(rows))
                )
            return rows

        return quantizer.pixels(frame.mapped(watch))

    def _clipping_log(self, map: FeatureMap) -> list[tuple[float, int]] | None:
        """Clipping is measured only for the user's own kernels, and not for layers."""
        own = next((it for it in map.chain.convolutions if it.kernel.users_own), None)
        if own is None or map.chain.filters:
            return None
        return self._clipped.setdefault(map.name, (own.weights_for(1).weights.sum(), []))[1]

    def _input_range(self, dtype: np.dtype) -> PixelRange:
        if dtype in (np.uint8, np.uint16) or self.settings.range == "stretch":
            return PixelRange(0.0, white(dtype))
        return self._guessed_range

    @cached_property
    def _guessed_range(self) -> PixelRange:
        frames = [each for each in self.original.frames if each.dtype not in (np.uint8, np.uint16)]
        found, reach = _guess_range(replace(self.original, frames=frames))
        if found != (0, 1) or 0 < reach < _NEARLY_BLACK:
            self.notes.append(
                f"took the input's {found.black:g} for black and {found.white:g} for white; "
                "--pixel-range LOW-HIGH or --range stretch changes that"
            )
        return found


def as_floats(
    frame: Frame, dtype: np.dtype, divisor: float, opaque: float, black: ArrayLike = 0
) -> Pixels:
    """The frame with each colour as (colour - black) / divisor, and its alpha in 0-`opaque`."""

    def convert(rows: np.ndarray) -> np.ndarray:
        values = rows.astype(dtype)
        values[..., : frame.colour_count] -= np.asarray(black, dtype)
        values[..., : frame.colour_count] /= divisor
        values[..., frame.colour_count :] *= opaque
        return values

    changes = divisor != 1 or frame.has_alpha or np.any(black) or frame.values.dtype != dtype
    return mapped(frame.values, convert, dtype) if changes else frame.values


def _guess_range(picture: Picture) -> tuple[PixelRange, float]:
    """Black and white for values whose type does not define them, and how far the values reach.

    They are 0 and 1, 255 or 65535, if the picture is visible in that range. Otherwise they are
    round numbers that enclose all but a few stray pixels.
    """
    step = sum(frame.size for frame in picture.frames) // _JUDGED_VALUES // 6 * 6 + 1
    samples = [_sample(frame, picture.has_alpha, step) for frame in picture.frames]
    levels = combined([levels_of(each) for each in samples])
    if not (reach := max(levels.bright, -levels.lowest)):
        return PixelRange(0.0, 1.0), reach
    low, middle = np.quantile(np.concatenate(samples), [0.01, 0.5], method="higher").tolist()
    white = levels.usual_white or 0.0
    is_visible = _LEAST_REACH.get(white, np.inf) <= reach and middle <= 1.01 * white
    if is_visible and reach <= white * _OVERSHOOT:
        return PixelRange(0.0, white), reach
    if 0 < reach - low < reach * DIM:
        # A narrow band far from zero, such as temperatures in kelvin, would be one flat grey.
        unit = _power_of_two(reach - low) / 2
        return PixelRange(floor(low / unit) * unit, ceil(reach / unit) * unit), reach
    white = _power_of_two(reach)
    return PixelRange(-white if levels.kind == "signed" else 0.0, white), reach


def _power_of_two(least: float) -> float:
    return 2.0 ** ceil(log2(least))


def _sample(frame: Pixels, has_alpha: bool, step: int) -> np.ndarray:
    def finite(top: int, rows: np.ndarray) -> np.ndarray:
        values = rows[..., : rows.shape[2] - has_alpha].ravel()[::step].astype(np.float64)
        return values[abs(values) < _LARGEST]

    values = np.concatenate(list(each_strip(frame, finite, 1)))
    return values if len(values) else np.zeros(1)
