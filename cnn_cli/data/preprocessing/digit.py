"""A drawn or photographed digit, framed as MNIST's are."""

from typing import NamedTuple

import numpy as np
from PIL import Image

from cnn_cli.data.preprocessing.ink import (
    NoDigitError,
    find_ink,
    marks_on_plain_ground,
    stroke_width,
)
from cnn_cli.data.preprocessing.planes import bounds, corners, grow, with_longest_side

SIDE, BOX = 28, 20
"""MNIST fits a digit into the box, then puts its centre of mass at pixel 14, 14 of the side."""

INKED = 0.2
"""Fainter ink does not count towards a digit's extent."""

_THINNEST, _THICKEST = 2.2, 3.2
"""The stroke widths, in pixels of the box, to which other widths are brought."""

_SEARCH_SIDE = 400
_DETAIL = 8


class FoundDigit(NamedTuple):
    ink: np.ndarray
    box: np.ndarray
    """The `corners` of the digit in the picture where it was found."""


def frame_digit(pixels: np.ndarray, white: float) -> FoundDigit:
    """HxWxC pixels as a digit of 1 on 0, SIDE x SIDE. An error if there is none."""
    if pixels.shape[:2] == (SIDE, SIDE):
        marks = marks_on_plain_ground(np.divide(pixels, white, dtype=np.float32))
        if marks is not None and _is_framed(marks):
            return FoundDigit(marks, corners(marks > INKED))
    ink, box = _search(pixels, white)
    ink = _with_usual_strokes(ink[bounds(ink > INKED)])
    ink = with_longest_side(ink[bounds(ink > INKED * ink.max())], BOX, Image.Resampling.BOX)
    return FoundDigit(_centred(ink), box)


def _is_framed(marks: np.ndarray) -> bool:
    if not 0.9 < marks.max() <= 1:
        return False
    off_centre = np.abs(_centre(marks) - SIDE / 2).max()
    return BOX - 3 <= max(marks[bounds(marks > 0)].shape) <= BOX and off_centre <= 1


def _search(pixels: np.ndarray, white: float, close_up: bool = False) -> FoundDigit:
    """The digit's ink, sought in a reduced copy and then, if need be, in a part of the original."""
    reduction = max(max(pixels.shape[:2]) / _SEARCH_SIDE, 1)
    reduced = with_longest_side(pixels, _SEARCH_SIDE) if reduction > 1 else pixels
    ink = find_ink(np.divide(reduced, white, dtype=np.float32))
    mask = ink > INKED
    box = corners(mask)
    sides = box[1] - box[0]
    side = sides.max()

    def search_part(margins: np.ndarray, close_up: bool) -> FoundDigit:
        grown = (box + np.stack([-margins, margins])) * reduction
        (top, left), (bottom, right) = np.maximum(grown, 0).astype(int)
        found = _search(pixels[top:bottom, left:right], white, close_up)
        return found._replace(box=found.box + np.array([top, left]))

    if reduction > 1 and side < _SEARCH_SIDE / 4:
        return search_part(np.array([side, side]), close_up=True)
    if (close_up or side < 0.1 * max(ink.shape)) and side < 3 * stroke_width(ink):
        raise NoDigitError
    if inset := _inset_into_rectangle(mask[bounds(mask)]):
        try:
            return search_part(-np.ceil(inset * sides), close_up=False)
        except NoDigitError:
            # An empty frame may be a square 0, but an empty card is blank.
            if side < 4 * stroke_width(ink):
                raise
    return FoundDigit(ink, box * reduction)


def _inset_into_rectangle(mask: np.ndarray) -> float | None:
    """If the mark is a card or a frame, the share of each side to cut off to be inside it."""
    height, width = mask.shape
    if min(height, width) < SIDE or not 0.5 < height / width < 1.5:
        return None
    from_left, from_right = np.cumsum(mask, axis=1), np.cumsum(mask[:, ::-1], axis=1)[:, ::-1]
    filled = (from_left > 0) & (from_right > 0)
    outline = np.argwhere(filled & ~grow(filled, -1))
    angles = np.radians(np.arange(90))
    along, across = (outline @ [np.cos(a), np.sin(a)] for a in (angles, angles + np.pi / 2))
    smallest_rectangle = ((np.ptp(along, axis=0) + 1) * (np.ptp(across, axis=0) + 1)).min()
    if filled.sum() < 0.93 * smallest_rectangle:
        return None
    for share in np.arange(0, 0.3, 0.01).tolist():
        top, left = int(share * height), int(share * width)
        if filled[top : height - top, left : width - left].all():
            return share + 0.04
    return None


def _with_usual_strokes(ink: np.ndarray) -> np.ndarray:
    side = max(ink.shape)
    width = stroke_width(ink) / side
    if side < BOX * _DETAIL:
        ink, side = with_longest_side(ink, BOX * _DETAIL), BOX * _DETAIL
    wanted = float(np.clip(width, _THINNEST / BOX, _THICKEST / BOX))
    # Each step adds two pixels to the strokes, and so to the digit's size as well.
    steps = round(side * (wanted - width) / (1 - wanted) / 2)
    changed = grow(np.pad(ink, max(steps, 0)), steps)
    # Thinning must not rub out a digit that is a blot with a few fine strokes.
    return changed if changed.sum() > 0.4 * ink.sum() else ink


def _centre(ink: np.ndarray) -> np.ndarray:
    return (np.indices(ink.shape) * ink).sum(axis=(1, 2)) / ink.sum()


def _centred(ink: np.ndarray) -> np.ndarray:
    room = SIDE - np.array(ink.shape)
    before = np.clip(np.rint(SIDE / 2 - _centre(ink)).astype(int), 0, room)
    return np.pad(ink / ink.max(), np.stack([before, room - before], axis=1))
