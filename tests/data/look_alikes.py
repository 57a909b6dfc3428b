"""Ways to copy a picture, and drawn sets of distinct pictures that look alike."""

import io

import numpy as np
from PIL import Image, ImageDraw, ImageEnhance, ImageFilter, ImageOps


def saved(picture, quality):
    picture.save(stream := io.BytesIO(), "JPEG", quality=quality)
    return Image.open(stream)


def noisy(picture, rng, deviation):
    pixels = np.asarray(picture)
    return Image.fromarray(
        (pixels + rng.normal(0, deviation, pixels.shape)).clip(0, 255).astype("B")
    )


def moved(picture, rng, share, degrees=0):
    """The next frame of a burst: the camera has moved by up to that share of the side."""
    pixels, margin = np.asarray(picture), max(picture.size) // 8
    wider = Image.fromarray(
        np.pad(pixels, [(margin,) * 2] * 2 + [(0, 0)] * (pixels.ndim - 2), "edge")
    )
    shift = tuple(rng.uniform(-share, share, 2) * picture.size)
    turned = wider.rotate(rng.uniform(-degrees, degrees), Image.BICUBIC, translate=shift)
    return noisy(ImageOps.crop(turned, margin), rng, 4)


_SHARPEN = ImageFilter.Kernel((3, 3), [0, -1, 0, -1, 5, -1, 0, -1, 0])
_BLUR = ImageFilter.Kernel((3, 3), [1, 2, 1, 2, 4, 2, 1, 2, 1])

COPIES = {
    "half the size": lambda it, rng: it.resize((it.width // 2, it.height // 2), Image.LANCZOS),
    "JPEG at quality 75": lambda it, rng: saved(it, 75),
    "JPEG at quality 30": lambda it, rng: saved(it, 30),
    "mirrored": lambda it, rng: ImageOps.mirror(it),
    "turned by a right angle": lambda it, rng: it.rotate(90, expand=True),
    "brightness 0.9": lambda it, rng: ImageEnhance.Brightness(it).enhance(0.9),
    "brightness 1.3": lambda it, rng: ImageEnhance.Brightness(it).enhance(1.3),
    "gamma 0.6": lambda it, rng: it.point(lambda value: round(255 * (value / 255) ** 0.6)),
    "equalised": lambda it, rng: ImageOps.equalize(it),
    "grey": lambda it, rng: it.convert("L").convert(it.mode),
    "sharpened": lambda it, rng: it.filter(_SHARPEN),
    "blurred": lambda it, rng: it.filter(_BLUR),
    "Gaussian blur of 2 pixels": lambda it, rng: it.filter(ImageFilter.GaussianBlur(2)),
    "max pooled": lambda it, rng: it.filter(ImageFilter.MaxFilter(3)).reduce(2),
    "noise of 10 levels": lambda it, rng: noisy(it, rng, 10),
    "burst, moved up to 2%": lambda it, rng: moved(it, rng, 0.02),
    "burst, moved up to 4% and 2 degrees": lambda it, rng: moved(it, rng, 0.04, 2),
    "cropped by 3% all round": lambda it, rng: ImageOps.crop(it, round(0.03 * min(it.size))),
}


def cropped(picture, left, top, right, bottom):
    width, height = picture.size
    return picture.crop((left * width, top * height, (1 - right) * width, (1 - bottom) * height))


def filtered(picture, weights):
    return picture.filter(ImageFilter.Kernel((3, 3), weights, scale=1))


RESAVED = {
    "JPEG at quality 75": COPIES["JPEG at quality 75"],
    "twice the size": lambda it, rng: it.resize((it.width * 2, it.height * 2)),
    "three quarters the size": lambda it, rng: it.resize((it.width * 3 // 4, it.height * 3 // 4)),
}
REFRAMED = {
    "cropped by 8% all round": lambda it, rng: cropped(it, *[0.08] * 4),
    "cropped by 15% all round": lambda it, rng: cropped(it, *[0.15] * 4),
    "cropped by up to 15% a side": lambda it, rng: cropped(it, *rng.uniform(0, 0.15, 4)),
    "cut square": lambda it, rng: ImageOps.fit(it, (min(it.size),) * 2),
    "letterboxed": lambda it, rng: ImageOps.pad(it, (max(it.size),) * 2),
    "tilted by 4 degrees": lambda it, rng: it.rotate(4, Image.BICUBIC),
    "tilted by 12 degrees and mirrored": lambda it, rng: ImageOps.mirror(
        it.rotate(12, Image.BICUBIC)
    ),
    "embossed": lambda it, rng: it.filter(ImageFilter.EMBOSS),
    "Laplacian": lambda it, rng: filtered(it, [-1, -1, -1, -1, 8, -1, -1, -1, -1]),
}


def _canvas(side, ground):
    picture = Image.new("RGB", (side, side), ground)
    return picture, ImageDraw.Draw(picture)


def photo(rng, side=96):
    """Overlapping blots of all sizes, which have a photo's statistics."""
    picture, draw = _canvas(2 * side, "grey")
    centres, radii = rng.uniform(0, 2 * side, (300, 2)), side * 0.06 / rng.uniform(0.1, 1, (300, 2))
    for centre, radius in zip(centres, radii, strict=True):
        draw.ellipse(
            [*centre - radius, *centre + radius], tuple(rng.integers(230, size=3).tolist())
        )
    return picture.reduce(2)


def stacked(pictures, size):
    """At one size, as a data set holds them."""
    pixels = np.stack([picture.resize(size, Image.BILINEAR) for picture in pictures])
    return pixels.reshape(*pixels.shape[:3], -1)


def shape(label, rng):
    picture, draw = _canvas(64, "black")
    (x, y), radius = rng.integers(20, 44, 2).tolist(), int(rng.integers(8, 19))
    colour = tuple(rng.integers(60, 256, 3).tolist())
    if label:
        draw.regular_polygon((x, y, radius), label + 2, fill=colour)
    else:
        draw.ellipse((x - radius, y - radius, x + radius, y + radius), colour)
    return picture


def part(label, rng):
    """A washer, a nut or a gear, near the middle of a white ground."""
    picture, draw = _canvas(256, "white")
    (x, y), radius = rng.normal(128, 6, 2), rng.uniform(70, 90)
    steel, angle = (int(rng.integers(70, 150)),) * 3, rng.uniform(0, 360)
    for tooth in range(3 if label == 2 else 1):
        sides = (60, 6, 4)[label]
        draw.regular_polygon((x, y, radius), sides, angle + 30 * tooth, steel, "black", 3)
    draw.regular_polygon((x, y, radius * rng.uniform(0.35, 0.5)), 60, 0, "white", "black", 3)
    return noisy(picture.reduce(2), rng, 2)


def close_part(label, rng):
    return ImageOps.crop(part(label, rng), 14)


def arrow(label, rng):
    picture, draw = _canvas(32, tuple(rng.integers(0, 90, 3).tolist()))
    (x, y), length = rng.integers(12, 20, 2).tolist(), int(rng.integers(7, 12))
    colour = tuple(rng.integers(140, 256, 3).tolist())
    draw.line((x - length, y, x + length, y), colour, 3)
    draw.polygon([(x + length, y), (x + 2, y - 6), (x + 2, y + 6)], colour)
    return noisy(ImageOps.mirror(picture) if label else picture, rng, 3)


def board(label, rng):
    """One grain of wood and one grid, with a stone in the column that is the label."""
    grain = np.random.default_rng(0).normal((200, 160, 90), 12, (24, 24, 3))
    picture = Image.fromarray(grain.clip(0, 255).astype("B")).resize((90, 90), Image.BICUBIC)
    draw = ImageDraw.Draw(picture)
    for line in range(5, 90, 10):
        draw.line((line, 5, line, 85), "black")
        draw.line((5, line, 85, line), "black")
    x, y = 10 * label, 10 * int(rng.integers(9))
    draw.ellipse((x + 1, y + 1, x + 9, y + 9), "black")
    return noisy(picture, rng, 3)


def stripes(label, rng):
    y, x = np.mgrid[:48, :48]
    angle = label * np.pi / 4 + rng.normal(0, 0.1)
    wave = np.sin((x * np.cos(angle) + y * np.sin(angle)) * rng.uniform(0.5, 1) + rng.uniform(0, 7))
    return noisy(Image.fromarray((128 + 90 * wave).astype("B")).convert("RGB"), rng, 8)


DRAWN = {shape: 3, part: 3, close_part: 3, arrow: 2, board: 9, stripes: 3}
"""Each with its number of classes."""


def drawn(draw, count, seed=0):
    rng, labels = np.random.default_rng(seed), np.arange(count, dtype=np.int32) % DRAWN[draw]
    return np.stack([draw(label, rng) for label in labels.tolist()]), labels
