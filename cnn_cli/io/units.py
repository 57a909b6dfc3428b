"""What the values of an array or a picture mean: which of them are black and white.

Training measures its data's units once, and the model records them. Later values are read in those
units unless they are plainly on another of the usual scales. What is neither is refused.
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
_USUAL_DIMMEST = 0.25
_FILLED = 0.3
"""If training values stay under this share of white, that white was probably a wrong guess."""
_FAR = 8
"""Values this many times brighter or dimmer than any in training are not like them."""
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


class Levels(NamedTuple):
    """The range of the values in one picture or in several, without outliers."""

    kind: str
    lowest: float
    """0 unless some are negative."""
    dimmest: float
    bright: float
    brightest: float
    """The minimum, 90th percentile and maximum of the pictures' highest values."""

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
    return Levels(_or_signed(kind, lows[at], highs[at]), lows[-1], highs[0], highs[at], highs[-1])


def _or_signed(kind: str, lowest: float, level: float) -> str:
    return "signed" if lowest < -_OVERSHOOT * level else kind


def _check_finite(low: float, high: float, name: str) -> None:
    if not abs(low) + abs(high) < _LARGEST:
        raise CnnError(f"{name} holds NaN or infinite values", "Remove or replace them.")


class TrainingValues(NamedTuple):
    """What a model's training values were like. The defaults are those of ordinary photos."""

    black: float = 0.0
    kind: str = "8-bit"
    lowest: float = 0.0
    dimmest: float = _USUAL_DIMMEST
    brightest: float = 1.0
    """As in `Levels`, but with black at 0 and white at 1."""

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
            if self.settled or self._takes_pictures:
                return EIGHT_BIT
        elif self.stated or pixels.dtype.kind in self.settled:
            _check_finite(float(pixels.min()), float(pixels.max()), "it")
            return self.stated or self.own
        return self.range_for(levels_of(pixels), pixels.dtype, is_picture)

    def range_for(self, levels: Levels, dtype: np.dtype, is_picture: bool = False) -> PixelRange:
        """Black and white for values that have those levels and are stored as `dtype`."""
        is_eight_bit_file = is_picture and dtype == np.uint8
        if is_eight_bit_file:
            found = EIGHT_BIT if self._takes_pictures else self._if_likely(255, levels)
        elif self.stated:
            return self.stated
        elif self._is_other_uint8(levels):
            found = self._if_likely(255, levels)
        elif self._is_too_bright(levels):
            found = self._deeper(levels, is_picture and dtype == np.uint16)
        elif dtype.kind in "bf" and self.scale >= 255 and self.values.kind != "signed":
            found = self._own_or_unit(levels)
        else:
            found = self.own
        if found and levels.lowest >= found.black + found.scale * self._floor:
            return found
        raise self._unknown(levels, is_eight_bit_file)

    def _is_other_uint8(self, levels: Levels) -> bool:
        """Whether these are 8-bit values, and the model trained on much larger or smaller ones."""
        if levels.kind != "8-bit" or self.values.kind == "signed":
            return False
        are_alike = self.values.dimmest * self.scale <= 255 and not self.values.black
        return not are_alike or levels.bright > self.scale * (1 + _OVERSHOOT)

    def _is_too_bright(self, levels: Levels) -> bool:
        """The margin is wider if the model's range was stated, or its values were signed."""
        trained = self.values
        is_usual = trained.kind != "signed" and not trained.black and self.scale in _USUAL_WHITES
        share = (levels.bright - trained.black) / self.scale
        return share > max(trained.brightest, 1) * (2 if is_usual else _FAR)

    def _deeper(self, levels: Levels, is_16_bit_file: bool) -> PixelRange | None:
        """0-255 or 0-65535; None if the values are so dim that they may be, say, 12-bit."""
        if (white := levels.usual_white) is None or white not in _USUAL_WHITES:
            return None
        # A 16-bit file is taken at face value, unless the model trained on deep integers itself.
        is_stated = is_16_bit_file and white == 65535 and self.values.kind != "whole"
        is_filled = levels.bright / white >= self._dimmest / 3
        return self._if_likely(white, levels) if is_stated or is_filled else None

    def _own_or_unit(self, levels: Levels) -> PixelRange | None:
        """For a model of 0-255 or more, decide whether floats are in 0-1 or are a dim picture."""
        level = levels.bright
        is_dim = 0 < level < self.scale * self._dimmest / _FAR
        is_other_kind = levels.kind in ("real", "signed") and self.values.kind != "real"
        if level > 1 + _OVERSHOOT:
            return None if is_other_kind and is_dim and level < _FAR else self.own
        unit = self._if_likely(1, levels)
        if self.values.kind == "real":
            return None if is_dim and unit and level > 1 / _FAR else self.own
        return unit if is_dim or (is_other_kind and unit) else self.own

    def _if_likely(self, white: float, levels: Levels) -> PixelRange | None:
        return PixelRange(0.0, white) if self._may_reach(levels.bright / white) else None

    @property
    def _dimmest(self) -> float:
        return min(self.values.dimmest, _USUAL_DIMMEST)

    @property
    def _takes_pictures(self) -> bool:
        return self.values.kind == "8-bit" or self._may_reach(1)

    def _may_reach(self, share: float) -> bool:
        """Whether a picture that reaches this share of white can be like the training pictures."""
        return self.values.kind != "signed" and share <= self.values.brightest * _FAR / 2

    @property
    def _floor(self) -> float:
        """The lowest share of white that can be on the model's scale."""
        is_free = self.values.kind == "signed" or self.values.black > 0
        return -math.inf if is_free else min(-_OVERSHOOT, _FAR * self.values.lowest)

    def _unknown(self, levels: Levels, is_eight_bit: bool) -> UnknownUnitsError:
        black, scale = self.values.black, self.scale
        low, high = (black + it * scale for it in (self.values.lowest, self.values.brightest))
        trained = f"the model trained on values from {low:.5g} to {high:.5g}"
        if is_eight_bit:
            return UnknownUnitsError(
                f"{trained}, and does not know which of them are black and white",
                "To read 8-bit pictures with it, give those two with --pixel-range LOW-HIGH.",
            )
        return UnknownUnitsError(
            f"the units of its values, from {levels.lowest:.5g} to {levels.bright:.5g}, "
            f"cannot be told: {trained}",
            "Give the values of black and white with --pixel-range LOW-HIGH.",
        )

    def viewable(self, shares: np.ndarray) -> np.ndarray:
        """Values with white at 1, as uint8. Measurements are shown across their training range."""
        trained = self.values
        is_measured = trained.kind == "signed" or 0 < trained.brightest < _FILLED
        low, high = (trained.lowest, trained.brightest) if is_measured else (0, 1)
        return np.rint(((shares - low) / (high - low or 1)).clip(0, 1) * 255).astype(np.uint8)

    def are_described_by(self, stated: PixelRange) -> bool:
        """Whether `stated` fits the training values better than the range that was guessed."""
        trained = self.values
        if trained.kind == "signed":
            return stated.black < 0
        reach = (trained.black + trained.brightest * self.scale - stated.black) / stated.scale
        return trained.brightest < _FILLED < reach <= 1 + _OVERSHOOT
