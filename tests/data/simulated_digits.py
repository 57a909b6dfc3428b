"""Seeded imitations of drawn and photographed digits.

Run as a module, it measures how well a model reads them; docs/predict.md has the command.
"""

import io
import sys
from pathlib import Path

import numpy as np
from PIL import Image, ImageDraw
from scipy.interpolate import splev, splprep
from scipy.ndimage import gaussian_filter

from cnn_cli.data.datasets import find_dataset
from cnn_cli.data.preprocessing.framing import read_input, to_unit
from cnn_cli.errors import CnnError
from cnn_cli.io.units import Units
from cnn_cli.models.file import load_model

# Each digit's pen strokes, as points (across, down) on a 6 by 10 grid that a spline passes through.
PEN_STROKES = {
    0: ["3,0 .6,2 .2,6.5 2.8,10 5.6,7 5.5,2.3 2.7,.1"],
    1: ["3.3,0 3,5 2.8,10"],
    2: [".5,2 3,0 5.3,2.2 3.5,6 .2,10", ".2,10 3,9.8 6,10"],
    3: [".6,1 3.3,0 5,2.2 2.3,4.7", "2.3,4.7 5.6,6.8 3.7,9.8 .3,9"],
    4: ["1.3,0 .2,6", ".2,6 6,5.8", "4.7,.4 4.4,10"],
    5: ["1.2,0 .7,4.4", ".7,4.4 3.7,3.9 5.7,7 3.3,9.9 .2,9", "1.9,0 5.8,0"],
    6: ["4.6,0 1.3,3 .4,7.5 3,10 5.5,7.4 3.3,5.2 .6,7"],
    7: ["0,.2 6,0", "6,0 3.8,5 2.2,10"],
    8: ["5,1.4 3,0 .8,2 3,4.8 5.4,7.8 3,10 .6,7.8 3,4.8 5,1.4"],
    9: ["5.2,1.3 3,0 .5,2.6 2.6,4.8 5.2,1.8", "5.3,1 5,5.5 4.2,10"],
}
PENS = [(0, 0, 0), (20, 30, 140), (200, 20, 30), (10, 110, 50), (110, 110, 115), (40, 40, 45)]


def enlarged(digit, side, rng):
    """Ink from a 28x28 MNIST digit, with crisp edges and thinner or thicker strokes."""
    scaled = Image.fromarray(digit).resize((side * 28 // 20,) * 2, Image.Resampling.BICUBIC)
    level = rng.uniform(0.2, 0.65) * digit.max()
    return np.clip((np.asarray(scaled, np.float32) - level) * side / 20 / 255 + 0.5, 0, 1)


def penned(label, side, rng):
    """Ink from a fine pen that follows PEN_STROKES unsteadily."""
    large = side * 3
    canvas = Image.new("L", (large * 14 // 10,) * 2)
    width = max(round(large * rng.uniform(0.008, 0.04)), 3)
    slant, stretch = rng.uniform(-0.25, 0.1), rng.uniform(0.8, 1.2)
    moved = {}
    for stroke in PEN_STROKES[label]:
        for point in stroke.split():
            moved.setdefault(point, np.array(point.split(","), float) + rng.normal(0, 0.25, 2))
        points = np.array([moved[point] for point in stroke.split()])
        spline = splprep(points.T, s=0, k=min(len(points) - 1, 3))[0]
        x, y = splev(np.linspace(0, 1, 50), spline)
        path = np.stack([(x - 3) * stretch + (y - 5) * slant + 7, y + 2], axis=1) * large / 10
        ImageDraw.Draw(canvas).line(path.ravel().tolist(), 255, width, joint="curve")
    return np.asarray(canvas.reduce(3), np.float32) / 255


def placed(ink, rng):
    extent = (len(ink) * rng.uniform(1, 2.6, 2)).astype(int)
    before = (rng.random(2) * (extent - len(ink))).astype(int)
    return np.pad(ink, np.stack([before, extent - len(ink) - before], axis=1))[..., None]


def drawing(ink, rng):
    """A paint program's PNG: coloured on white, light on dark, or on nothing."""
    ink, pen = placed(ink, rng), np.array(PENS[rng.integers(len(PENS))])
    match rng.integers(3):
        case 0:
            pixels = 255 + ink * (pen - 255)
        case 1:
            pixels = 25 + ink * (230 - pen)
        case _:
            pixels = np.dstack([np.broadcast_to(pen, (*ink.shape[:2], 3)), ink * 255])
    return _encoded(pixels, "png")


def photograph(ink, rng, chalk=False, ruled=False):
    """A JPEG of paper or a blackboard, with uneven light, a shadow, specks, blur and noise."""
    side = len(ink)
    ink = placed(ink, rng)[..., 0]
    y, x = np.indices(ink.shape, np.float32) / max(ink.shape)

    def across(angle):
        through = rng.random(2) * (y.max(), x.max())
        return (y - through[0]) * np.cos(angle) + (x - through[1]) * np.sin(angle)

    ink = ink * (0.85 + 0.15 * np.sin(across(rng.uniform(0, 7)) * 25))
    for _ in range(rng.integers(8)):
        top, left = rng.integers(ink.shape)
        size = rng.integers(1, side // 50 + 2)
        ink[top : top + size, left : left + size] = rng.uniform(0.4, 1)
    paper = (rng.uniform(30, 70) if chalk else rng.uniform(190, 250)) * rng.uniform(0.92, 1, 3)
    pen = np.full(3, 225) if chalk else np.array(PENS[rng.integers(len(PENS))])
    if ruled:
        lines = across(rng.normal(0, 0.03)) * max(ink.shape) % (side * 0.55) < max(side / 120, 1)
        paper = paper * np.where(lines[..., None], (0.72, 0.8, 0.93), 1)
    pixels = paper + ink[..., None] * (pen - paper)

    light = 1 - rng.uniform(0, 0.5) * np.abs(across(rng.uniform(0, 7)))
    distance, softness = across(rng.uniform(0, 7)), rng.uniform(0.01, 0.1)
    if rng.random() < 0.3:
        distance = rng.uniform(0.08, 0.2) - np.abs(distance)
    light *= 1 - rng.uniform(0, 0.45) * (1 + np.tanh(distance / softness)) / 2
    pixels = gaussian_filter(pixels * light[..., None], rng.uniform(0.4, 1.1), axes=(0, 1))
    pixels += rng.normal(0, rng.uniform(1, 7), (*ink.shape, 1))
    return _encoded(pixels, "jpeg", quality=int(rng.integers(60, 95)))


def _encoded(pixels, format, **options):
    file = io.BytesIO()
    picture = Image.fromarray(np.clip(pixels, 0, 255).round().astype(np.uint8))
    picture.save(file, format, compress_level=1, **options)
    return file.getvalue()


SCENES = {
    "drawing": drawing,
    "paper": photograph,
    "ruled paper": lambda ink, rng: photograph(ink, rng, ruled=True),
    "blackboard": lambda ink, rng: photograph(ink, rng, chalk=True),
}


def simulate(scene, label, digit, rng, largest=300):
    """A picture file of the MNIST `digit`, or of `label` in pen strokes if that is None."""
    side = int(np.exp(rng.uniform(np.log(30), np.log(largest))))
    ink = penned(label, side, rng) if digit is None else enlarged(digit, side, rng)
    return SCENES[scene](ink, rng)


def measure(model_file, mnist, count, seed):
    from cnn_cli.runtime.predictor import Predictor

    model = load_model(Path(model_file))
    predictor = Predictor(model, gpu=False, threads=1, expected=1)
    rng = np.random.default_rng(seed)
    test = find_dataset(mnist, print).test
    picks = rng.choice(len(test.targets), count, replace=False)
    digits, labels = test.images[picks], test.targets[picks]

    def reads(file, label):
        try:
            pixels = to_unit(
                read_input(file, "simulation", model.network.input.shape, "digit", Units())
            )
        except CnnError:
            return False
        return predictor.predictions(pixels[None]).argmax() == label

    untouched = predictor.predictions(digits / np.float32(255)).argmax(axis=1) == labels
    print(f"{'untouched':12} {'MNIST':6} {untouched.mean():.1%}")
    for scene in SCENES:
        for source, inks in ("MNIST", digits[..., 0]), ("pen", [None] * count):
            pairs = zip(labels, inks, strict=True)
            right = [reads(simulate(scene, label, ink, rng), label) for label, ink in pairs]
            print(f"{scene:12} {source:6} {np.mean(right):.1%}", flush=True)


if __name__ == "__main__":
    measure(*sys.argv[1:3], *map(int, sys.argv[3:]))
