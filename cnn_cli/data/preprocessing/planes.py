"""Resizing, morphology and connected regions on HxW arrays."""

from typing import Any, NamedTuple

import numpy as np
from PIL import Image

from cnn_cli.geometry import Pair


def resize(
    pixels: np.ndarray,
    extent: Pair,
    method: Image.Resampling = Image.Resampling.BILINEAR,
    **options: Any,
) -> np.ndarray:
    """HxW or HxWxC at a new extent. Shrinking averages, so that thin lines are not stepped over.

    The options are those of Pillow's `resize`.
    """
    if pixels.shape[:2] == extent and "box" not in options:
        return pixels
    # Pillow resizes 8-bit colour whole, which spares a large photograph its copy as floats.
    if pixels.ndim == 3 and (pixels.dtype, pixels.shape[2]) != (np.uint8, 3):
        planes = [resize(pixels[..., c], extent, method, **options) for c in range(pixels.shape[2])]
        return np.stack(planes, axis=-1)
    picture = Image.fromarray(pixels if pixels.ndim == 3 else pixels.astype(np.float32))
    return np.asarray(picture.resize(extent[::-1], method, **options))


def with_longest_side(
    pixels: np.ndarray, side: int, method: Image.Resampling = Image.Resampling.BILINEAR
) -> np.ndarray:
    """Resized in proportion."""
    extent = pixels.shape[:2]
    height, width = (max(round(length * side / max(extent)), 1) for length in extent)
    return resize(pixels, (height, width), method)


def smooth(plane: np.ndarray) -> np.ndarray:
    """A 3x3 binomial blur."""
    for _ in range(2):
        padded = np.concatenate([plane[:1], plane, plane[-1:]])
        plane = ((padded[:-2] + 2 * plane + padded[2:]) / 4).T
    return plane


def slope(plane: np.ndarray) -> np.ndarray:
    """The magnitude of the gradient, one row and column smaller than `plane`."""
    down, across = plane[1:, :-1] - plane[:-1, :-1], plane[:-1, 1:] - plane[:-1, :-1]
    return np.sqrt(down * down + across * across)


def opening(plane: np.ndarray, radius: int) -> np.ndarray:
    """`plane` without the bright marks that a square of this radius does not fit inside."""
    padded = np.pad(plane, 2 * radius, "edge")
    return _slide(np.maximum, _slide(np.minimum, padded, 2 * radius + 1), 2 * radius + 1)


def grow(plane: np.ndarray, steps: int) -> np.ndarray:
    """Move the edges of bright marks outwards, or inwards if `steps` is negative."""
    pick = np.maximum if steps > 0 else np.minimum
    for step in range(abs(steps)):
        p = np.pad(plane, 1)
        # Crosses and squares in turn add up to an octagon, which is nearly a round pen.
        if step % 2:
            plane = _slide(pick, p, 3)
        else:
            plane = pick.reduce([plane, p[:-2, 1:-1], p[2:, 1:-1], p[1:-1, :-2], p[1:-1, 2:]])
    return plane


def _slide(pick: np.ufunc, plane: np.ndarray, size: int) -> np.ndarray:
    """The minimum or maximum of every square window, in log(size) passes."""
    for _ in range(2):
        covered = 1
        while covered < size:
            shift = min(covered, size - covered)
            plane = pick(plane[:-shift], plane[shift:])
            covered += shift
        plane = plane.T
    return plane


class Regions(NamedTuple):
    owners: np.ndarray
    """Each pixel's region, or -1."""
    boxes: np.ndarray
    """A row for each region: top, left, and one past the bottom and the right."""


def regions(mask: np.ndarray) -> Regions:
    """The parts of `mask` that hang together, corners included."""
    pitch = mask.shape[1] + 2
    changes = np.flatnonzero(np.diff(np.pad(mask, ((0, 0), (1, 1))).ravel()))
    starts, stops = changes[::2], changes[1::2]
    # Each run of pixels touches a stretch of the runs in the row above.
    firsts = np.searchsorted(stops, starts - pitch).tolist()
    lasts = np.searchsorted(starts, stops - pitch, side="right").tolist()
    parents = list(range(len(starts)))

    def root(run: int) -> int:
        while parents[run] != run:
            parents[run] = parents[parents[run]]
            run = parents[run]
        return run

    for run, (first, last) in enumerate(zip(firsts, lasts, strict=True)):
        for above in range(first, last):
            parents[root(run)] = root(above)
    roots, owner = np.unique([root(run) for run in range(len(starts))], return_inverse=True)

    owners = np.full(mask.shape, -1)
    owners[mask] = np.repeat(owner, stops - starts)
    boxes = np.tile([*mask.shape, 0, 0], (len(roots), 1))
    rows = starts // pitch
    np.minimum.at(boxes[:, :2], owner, np.stack([rows, starts % pitch], axis=1))
    np.maximum.at(boxes[:, 2:], owner, np.stack([rows + 1, stops % pitch], axis=1))
    return Regions(owners, boxes)


def bounds(mask: np.ndarray) -> tuple[slice, slice]:
    """The smallest box around everything in `mask`, which must not be empty."""
    rows, columns = np.flatnonzero(mask.any(axis=1)), np.flatnonzero(mask.any(axis=0))
    return slice(rows[0], rows[-1] + 1), slice(columns[0], columns[-1] + 1)


def corners(mask: np.ndarray) -> np.ndarray:
    """That box as two rows: top and left, then one past the bottom and the right."""
    return np.transpose([(span.start, span.stop) for span in bounds(mask)])
