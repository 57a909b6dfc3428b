"""Data sets whose label is a direction, a position, a size or an angle."""

import numpy as np
from PIL import Image, ImageDraw

_FINE = 4
ARROW = [[(-1, 0), (1, 0)], [(0.3, -0.6), (1, 0), (0.3, 0.6)]]
LETTER_B = [[(-0.5, -1), (-0.5, 1), (0.3, 1), (0.6, 0.5), (0.3, 0), (-0.5, 0)]]
HAND = [[(x, -0.9), (x, 0.8), (0, 0.9)] for x in (-0.5, -0.1, 0.3)] + [[(0.3, 0.6), (1, 0)]]


def polygon(sides):
    angles = np.linspace(0, 2 * np.pi, sides + 1)
    return [np.c_[np.sin(angles), -np.cos(angles)]]


SYMMETRIC = [
    *map(polygon, (3, 4, 5, 24)),
    [[(-1, 0), (1, 0)], [(0, -1), (0, 1)]],
    [[(-1, -1), (1, 1)], [(-1, 1), (1, -1)]],
    [[(-1, -1), (1, -1)], [(0, -1), (0, 1)]],
    [[(-1, -0.5), (1, -0.5)], [(-1, 0.5), (1, 0.5)]],
]


def changed(strokes, across=1.0, down=1.0, degrees=0.0):
    cos, sin = np.cos(np.radians(degrees)), np.sin(np.radians(degrees))
    return [np.multiply(it, (across, down)) @ [[cos, sin], [-sin, cos]] for it in strokes]


def drawn(figures, count, side=32, channels=3, size=0.25, wander=0.2, clutter=0, noise=15, seed=0):
    """A class for each figure: strokes, or a function of a generator that gives them."""
    rng, span = np.random.default_rng(seed), side * _FINE
    labels = np.arange(count, dtype=np.int32) % len(figures)
    images = np.empty((count, side, side, channels), np.uint8)

    def colour(low, high):
        return tuple(rng.integers(low, high, 3).tolist())

    for image, label in zip(images, labels, strict=True):
        picture = Image.new("RGB", (span, span), colour(0, 90))
        pen = ImageDraw.Draw(picture)
        for _ in range(clutter):
            ends = span * (rng.random(2) + rng.uniform(-0.15, 0.15, (2, 2)))
            pen.line(ends.ravel().tolist(), colour(60, 256), span // 20)
        middle, ink = 0.5 + rng.uniform(-wander, wander, 2), colour(140, 256)
        for stroke in figures[label](rng) if callable(figures[label]) else figures[label]:
            pen.line((span * (middle + size * np.array(stroke))).ravel().tolist(), ink, span // 16)
        pixels = np.array(picture.reduce(_FINE))[..., :channels]
        image[:] = (pixels + rng.normal(0, noise, pixels.shape)).clip(0, 255)
    return images, labels


def dots(label_of, count, side=19, channels=1, others=0.0, seed=0):
    """One bright pixel in the first channel, and a share of `others` in the rest."""
    rng = np.random.default_rng(seed)
    images = (rng.random((count, side, side, channels), np.float32) < others) * np.uint8(255)
    rows, columns = np.divmod(rng.permutation(max(count, side**2))[:count] % side**2, side)
    images[..., 0] = 0
    images[np.arange(count), rows, columns, 0] = 255
    return images, np.unique(label_of(rows, columns), return_inverse=True)[1].astype(np.int32)
