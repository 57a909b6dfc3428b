"""Augmentation: a random affine warp for each sample, which the back end applies as it loads."""

from typing import NamedTuple

import numpy as np

from cnn_cli.errors import UsageError, suggest
from cnn_cli.geometry import Pair


class Augmentation(NamedTuple):
    """The most that a picture changes, in either direction."""

    flip: float = 0
    """The chance of mirroring it left to right."""
    shift: float = 0
    """In whole pixels."""
    rotate: float = 0
    """In degrees."""
    zoom: float = 0
    """As a fraction, drawn for each axis."""
    shear: float = 0

    def __str__(self) -> str:
        return ",".join(f"{name}:{it:g}" for name, it in self._asdict().items() if it) or "none"


def parse_augmentation(text: str, extent: Pair) -> Augmentation:
    """`none`, or a list such as `flip,shift:4`."""
    usual = Augmentation(0.5, round(min(extent) / 16), 10, 0.1, 0.15)._asdict()
    most = Augmentation(1, max(extent), 180, 0.9, 1)._asdict()
    chosen = {}
    for item in text.lower().replace(",", " ").split():
        name, _, amount = item.partition(":")
        if name == "none":
            continue
        if name == "auto":
            raise UsageError("--augment auto stands alone", f"Or list some of {', '.join(usual)}.")
        if name not in usual:
            raise UsageError(f"unknown --augment '{name}'", suggest(name, [*usual, "auto", "none"]))
        try:
            chosen[name] = float(amount or usual[name])
        except ValueError:
            chosen[name] = -1
        if not 0 <= chosen[name] <= most[name]:
            raise UsageError(
                f"--augment {name} takes a number from 0 to {most[name]}, not '{amount}'"
            )
    return Augmentation(**chosen)


def draw_warps(
    limits: Augmentation, extent: Pair, count: int, rng: np.random.Generator
) -> np.ndarray | None:
    """`Feed.warps` for `count` samples; None if nothing changes."""
    if not any(limits):
        return None

    def spread(limit: float) -> np.ndarray:
        if not limit:
            return np.zeros(1, np.float32)
        return (2 * rng.random(count, np.float32) - 1) * np.float32(limit)

    angle, slant = spread(np.radians(limits.rotate)), spread(limits.shear)
    tall, wide = 1 + spread(limits.zoom), 1 + spread(limits.zoom)
    if limits.flip:
        wide = np.where(rng.random(count, np.float32) < limits.flip, -wide, wide)
    cos, sin = np.cos(angle), np.sin(angle)
    linear = (cos * tall, -sin * wide), ((sin + slant * cos) * tall, (cos - slant * sin) * wide)
    middle = [(length - 1) / 2 for length in extent]
    warps, reach = np.empty((count, 2, 3), np.float32), round(limits.shift)
    for axis, (by_row, by_column) in enumerate(linear):
        moved = middle[axis] + rng.integers(-reach, reach + 1, count, np.int32).astype(np.float32)
        warps[:, axis, 0], warps[:, axis, 1] = by_row, by_column
        warps[:, axis, 2] = moved - by_row * middle[0] - by_column * middle[1]
    return warps.reshape(count, 6)
