"""What the values of an array or a picture mean: which of them are black and white.

Training measures its data's units once, and the model records them. Later values are read in those
units unless they are plainly on another of the usual scales. If they are then far brighter than any
in training, they are refused.
"""

import math
import re
from collections.abc import Sequence
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError, UsageError

KINDS = ("8-bit", "whole", "real", "signed")
"""Kinds of values. Each includes the kinds before it."""

_USUAL_WHITES = (1.0, 255.0, 65535.0)
_OVERSHOOT = 0.25
"""Values may pass black or white by this share and be on the same scale, as after resampling."""
_STRAY_SHARE, _STRAY_VALUES = 0.01, 4
"""How many of a picture's highest values are ignored as outliers: 1%, or at least one pixel's."""
_JUDGED_VALUES, _JUDGED_PICTURES = 65_536, 256
DIM = 0.25
"""A picture that reaches this share of white is never too dark to be believed."""
_FILLED = 0.3
"""If training values stay under this share of white, that white was probably a wrong guess."""
_FAR = 8
"""Values this many times brighter or dimmer than any in training are not like them."""
_MANY = 20
"""So many pictures are not all bright by chance."""
_LARGEST = float(np.finfo(np.float32).max)
_NUMBER = r"\s*([-+]?(?:\d+(?:\.\d*)?|\.\d+)(?:[eE][-+]?\d+)?)\s*"


class UnknownUnitsError(CnnError):
    """Only --pixel-range can tell what the values mean."""


class PixelRange(NamedTuple):
    black: float
    white: float

    @classmethod
    def parse(cls, text: str) -> "PixelRange":
        """Either number may be negative, as in -1-1 or -1000--200."""
        found = re.fullmatch(f"{_NUMBER}[-,]{_NUMBER}", text)
        black, white = map(float, found.groups()) if found else (0, 0)
        if not 1 / _LARGEST < white - black <= abs(black) + abs(white) < _LARGEST:
            raise UsageError(
                f"--pixel-range takes the values of black and of white, lower first, not '{text}'",
                "For example 0-1, 0-4095 or -1-1.",
            )
        return cls(black, white)

    @property
    def scale(self) -> float:
        return self.white - self.black

    def __str__(self) -> str:
        return f"{self.black:g}-{self.white:g}"


EIGHT_BIT = PixelRange(0.0, 255.0)
_UNIT = PixelRange(0.0, 1.0)


class Levels(NamedTuple):
    """The range of the values in one picture or in several, without outliers."""

    kind: str
    lowest: float
    """0 unless some are negative."""
    dimmest: float
    bright: float
    brightest: float
    """The minimum, 90th percentile and maximum of the pictures' highest values."""
    pictures: int = 1

    @property
    def usual_white(self) -> float | None:
        """The first of 1, 255 and 65535 that holds the values. Signed values have no white."""
        if self.kind == "signed":
            return None
        holding = (white for white in _USUAL_WHITES if self.bright <= white * (1 + _OVERSHOOT))
        return next(holding, self.bright)


def levels_of(pixels: np.ndarray, name: str = "it") -> Levels:
    """Measure one picture. NaN and infinity are an error that names `name`."""
    low, high = float(pixels.min()), float(pixels.max())
    _check_finite(low, high, name)
    values = pixels.ravel()
    # A step that neither 2 nor 3 divides samples every colour channel.
    sample = values[:: len(values) // _JUDGED_VALUES // 6 * 6 + 1]
    if np.count_nonzero(sample) < _STRAY_VALUES / _STRAY_SHARE:
        sample = values
    sample = sample[sample != 0].astype(np.float32)
    strays = max(int(len(sample) * _STRAY_SHARE), min(_STRAY_VALUES, len(sample) // 2))
    sizes = np.sort(np.abs(sample))
    kept = sample[np.abs(sample) <= sizes[-1 - strays]] if strays else sample
    lowest, level = float(kept.min(initial=0)), float(kept.max(initial=0))
    is_whole = np.count_nonzero(sample != np.rint(sample)) <= strays
    kind = "8-bit" if pixels.dtype == np.uint8 else "whole" if is_whole else "real"
    return Levels(_or_signed(kind, lowest, level), lowest, level, level, level)


def levels_of_many(images: np.ndarray, name: str = "it", rows: np.ndarray | None = None) -> Levels:
    """Measure a sample, from darkest to brightest, of the pictures or of those in `rows`."""
    highs = images.max(axis=tuple(range(1, images.ndim)))
    _check_finite(float(images.min()) if images.dtype.kind == "f" else 0, float(highs.max()), name)
    rows = np.arange(len(images)) if rows is None else rows
    order = rows[np.argsort(highs[rows], kind="stable")]
    places = np.linspace(0, len(order) - 1, min(len(order), _JUDGED_PICTURES)).astype(int)
    return combined([levels_of(images[row], name) for row in order[places]])


def combined(pictures: Sequence[Levels]) -> Levels:
    """The levels of several pictures together. No single dim or bright one decides the scale."""
    shown = [it for it in pictures if it.bright or it.lowest] or pictures
    at = max(min(len(shown) * 9 // 10, len(shown) - 2), len(shown) // 2)
    highs = sorted(it.bright for it in shown)
    lows = sorted((it.lowest for it in shown), reverse=True)
    kind = KINDS[sorted(min(KINDS.index(it.kind), KINDS.index("real")) for it in shown)[at]]
    kind = _or_signed(kind, lows[at], highs[at])
    return Levels(kind, lows[-1], highs[0], highs[at], highs[-1], len(shown))


def _or_signed(kind: str, lowest: float, level: float) -> str:
    return "signed" if lowest < -_OVERSHOOT * level else kind


def _check_finite(low: float, high: float, name: str) -> None:
    if not abs(low) + abs(high) < _LARGEST:
        raise CnnError(f"{name} holds NaN or infinite values", "Remove or replace them.")


class TrainingValues(NamedTuple):
    """What a model's training values were like. The defaults are for photos of any brightness."""

    black: float = 0.0
    kind: str = "8-bit"
    lowest: float = 0.0
    dimmest: float = 0.0
    brightest: float = 1.0
    """As in `Levels`, but with black at 0 and white at 1. A `dimmest` of 0 is not known."""

    @property
    def are_possible(self) -> bool:
        numbers = self.black, self.lowest, self.dimmest, self.brightest
        return self.kind in KINDS and all(map(math.isfinite, numbers))

    def joined(self, other: "TrainingValues") -> "TrainingValues":
        return TrainingValues(
            self.black,
            max(self.kind, other.kind, key=KINDS.index),
            min(self.lowest, other.lowest),
            min(self.dimmest, other.dimmest),
            max(self.brightest, other.brightest),
        )


class Units(NamedTuple):
    """How a model reads values."""

    scale: float = 255.0
    """From black to white."""
    values: TrainingValues = TrainingValues()
    stated: PixelRange | None = None
    """What --pixel-range says of the values to be read."""
    settled: str = ""
    """The `dtype.kind` letters of arrays that are taken to be in these units without a check."""

    @classmethod
    def measured(cls, levels: Levels, known: PixelRange | None = None) -> "Units":
        """The units of training data. Its range is `known`, or else the usual one that holds it."""
        black, white = known or (0.0, levels.usual_white or 1.0)
        lowest, dimmest, brightest = (
            (it - black) / (white - black)
            for it in (levels.lowest, levels.dimmest, levels.brightest)
        )
        kind = "real" if levels.kind == "signed" and black < 0 else levels.kind
        return cls(white - black, TrainingValues(black, kind, min(lowest, 0), dimmest, brightest))

    @property
    def own(self) -> PixelRange:
        return PixelRange(self.values.black, self.values.black + self.scale)

    def range_of(self, pixels: np.ndarray, is_picture: bool = False) -> PixelRange:
        """Black and white for one array, or for the pixels of one picture file."""
        if is_picture and pixels.dtype == np.uint8:
            # Most files need no closer look: only a mask of 0s and 1s could be read otherwise.
            over_one = np.count_nonzero(pixels[::4] > 1)
            is_plain = over_one > pixels.size * _STRAY_SHARE + _STRAY_VALUES
            if self.settled or (is_plain and self._knows_white):
                return EIGHT_BIT
        elif pixels.dtype.kind in self.settled or self._trusts_stated:
            _check_finite(float(pixels.min()), float(pixels.max()), "it")
            return self.stated or self.own
        return self.range_for(levels_of(pixels), pixels.dtype, is_picture)

    def range_for(self, levels: Levels, dtype: np.dtype, is_picture: bool = False) -> PixelRange:
        """Black and white for values that have those levels and are stored as `dtype`."""
        is_eight_bit_file = is_picture and dtype == np.uint8
        if self.stated:
            found: PixelRange | None = EIGHT_BIT if is_eight_bit_file else self.stated
        else:
            found = self._likeliest(levels, dtype, is_eight_bit_file)
        if found and (self._trusts_stated or self._is_like_training(levels, found)):
            return found
        raise self._unknown(levels)

    def _likeliest(
        self, levels: Levels, dtype: np.dtype, is_eight_bit_file: bool
    ) -> PixelRange | None:
        """The model's range, unless the values point to another. None if that is in doubt."""
        trained, level, is_uint8 = self.values, levels.bright, levels.kind == "8-bit"
        is_whole, was_whole = (it.kind in ("8-bit", "whole") for it in (levels, trained))
        dimmest = trained.dimmest * self.scale
        if is_uint8 and not (was_whole or self._knows_white):
            return None
        if is_whole and level == 1 and (trained.dimmest * 255 if is_uint8 else dimmest) > _FAR:
            return _UNIT  # A mask, since no training picture was nearly so dark.
        if is_eight_bit_file or (is_uint8 and not self._had_values_like_uint8(level)):
            return EIGHT_BIT
        if was_whole and level <= 1 + _OVERSHOOT:
            if not is_whole or (dtype.kind in "bf" and not dimmest):
                return _UNIT
        elif was_whole and not is_whole and level < _FAR and not 0 < dimmest <= level * _FAR:
            return None  # Too large for 0-1, and black in any other range.
        elif self._may_be_in_smaller_range(levels):
            return None
        if level - trained.black <= self._ceiling * self.scale:
            return self.own
        # Values that fill little of a deeper range may as well be in one between, such as 12 bits.
        white = levels.usual_white or math.inf
        is_filled = level / white >= min(trained.dimmest, DIM) / 3
        return PixelRange(0.0, white) if white in _USUAL_WHITES and is_filled else None

    def _had_values_like_uint8(self, level: float) -> bool:
        had_as_small = 0 < self.values.dimmest * self.scale <= 255 or self.scale <= 255
        return had_as_small and not self.values.black and level <= self.scale * (1 + _OVERSHOOT)

    def _may_be_in_smaller_range(self, levels: Levels) -> bool:
        """Whether the values look standardised, or in 0-1 or 0-255, and the model's did not."""
        trained, level = self.values, levels.bright
        dimmest = trained.black + trained.dimmest * self.scale
        if levels.lowest < -level / _FAR:
            return not trained.lowest and self.scale >= 255 and level < min(dimmest, _FAR)
        if level > 1 + _OVERSHOOT:
            return 255 * (1 - _OVERSHOOT) < level <= 255 and dimmest > level * _FAR
        if self._knows_white and dimmest > level * _FAR > 1:
            return True
        was_signed = trained.kind == "signed" or trained.black < 0
        lacks_negatives = was_signed and levels.pictures >= _MANY
        is_far_below = self.scale <= 255 and dimmest > level * 2
        return level > 0.9 and not levels.lowest and (lacks_negatives or is_far_below)

    def _is_like_training(self, levels: Levels, span: PixelRange) -> bool:
        """Whether the values are neither too high nor too low. Dark pictures are ordinary."""
        low, high = ((it - span.black) / span.scale for it in (levels.lowest, levels.bright))
        can_convert = self._knows_white or span in (self.own, self.stated)
        return can_convert and self._floor <= low and high <= self._ceiling

    @property
    def _ceiling(self) -> float:
        """The highest share of white that can be on the model's scale."""
        trained = self.values
        if trained.kind == "signed":
            return max(trained.brightest, -trained.lowest, 1) * _FAR / 2
        # Values stored as uint8 are less likely to be measurements.
        leeway = _FAR if trained.kind == "8-bit" else _FAR / 2
        return min((trained.brightest or 1) * leeway, max(trained.brightest, 1) * 2)

    @property
    def _floor(self) -> float:
        """The lowest share of white that can be on the model's scale."""
        is_free = self.values.kind == "signed" or self.values.black > 0
        return -math.inf if is_free else min(-_OVERSHOOT, _FAR * self.values.lowest)

    @property
    def _knows_white(self) -> bool:
        """False for a model of measurements, whose white is only a bound on them."""
        return self.values.kind != "signed" and self._ceiling >= 1

    @property
    def _trusts_stated(self) -> bool:
        return bool(self.stated) and (self._knows_white or self.stated == self.own)

    def _unknown(self, levels: Levels) -> UnknownUnitsError:
        black, scale = self.values.black, self.scale
        low, high = (black + it * scale for it in (self.values.lowest, self.values.brightest))
        hint = "Give the values of black and white with --pixel-range LOW-HIGH."
        if not self._knows_white:
            hint = (
                "Prepare them as those were, or give the training data's black and white with "
                f"--pixel-range LOW-HIGH, such as {low:.5g}-{high:.5g}."
            )
        return UnknownUnitsError(
            f"the units of its values, from {levels.lowest:.5g} to {levels.bright:.5g}, "
            f"cannot be told: the model trained on values from {low:.5g} to {high:.5g}",
            hint,
        )

    def viewable(self, shares: np.ndarray) -> np.ndarray:
        """Values with white at 1, as uint8. Measurements are shown across their training range."""
        trained = self.values
        is_measured = trained.kind == "signed" or 0 < trained.brightest < _FILLED
        low, high = (trained.lowest, trained.brightest) if is_measured else (0, 1)
        return np.rint(((shares - low) / (high - low or 1)).clip(0, 1) * 255).astype(np.uint8)

    def restated(self, stated: PixelRange) -> "Units":
        """For the same training values, had they been known to be in that range."""
        black, kind, *shares = self.values
        lowest, dimmest, brightest = (black + it * self.scale for it in shares)
        levels = Levels(kind, lowest, dimmest, brightest, max(brightest, stated.white))
        return self.measured(levels, stated)

    def are_described_by(self, stated: PixelRange) -> bool:
        """Whether `stated` fits the training values better than the range that was guessed."""
        trained = self.values
        if trained.kind == "signed":
            return stated.black < 0
        reach = (trained.black + trained.brightest * self.scale - stated.black) / stated.scale
        return trained.brightest < _FILLED < reach <= 1 + _OVERSHOOT
