"""Counts the pictures that Pillow or ImageMagick reads, and cnn refuses or reads otherwise.

    python -m benchmarks.decoding FOLDER

First frames are compared, upright, on white and in 8 bits. They agree if their values differ by
less than 2 levels on average from either peer's.
"""

import argparse
import shutil
import subprocess
import warnings
from collections import Counter
from contextlib import suppress
from io import BytesIO
from pathlib import Path

import numpy as np
from PIL import Image, ImageOps

from cnn_cli.errors import CnnError
from cnn_cli.io.images.formats import SUFFIXES, read_picture
from cnn_cli.io.images.picture import white
from cnn_cli.io.images.writing import flattened

MOST_DIFFERENCE = 2


def by_pillow(path: Path | BytesIO) -> np.ndarray:
    image = ImageOps.exif_transpose(Image.open(path))
    if image.mode.startswith("I;16"):
        return np.asarray(image)[..., None] / 257
    paper = Image.new("RGBA", image.size, "white")
    return np.asarray(Image.alpha_composite(paper, image.convert("RGBA")))[..., :3]


def by_imagemagick(path: Path) -> np.ndarray:
    options = "-auto-orient -colorspace sRGB -background white -alpha remove -depth 8 ppm:-"
    command = [shutil.which("magick") or "convert", f"{path.resolve()}[0]", *options.split()]
    return by_pillow(BytesIO(subprocess.run(command, capture_output=True, check=True).stdout))


def verdict(path: Path) -> tuple[str, str]:
    """How the file fared, and the details of a failure."""
    ours, details = None, []
    try:
        picture = read_picture(path, "it")
        ours = np.asarray(flattened(picture))
    except CnnError as error:
        details.append(error.message)
    has_peer = False
    for peer in (by_pillow, by_imagemagick):
        try:
            theirs = peer(path)
        except Exception:
            continue
        has_peer = True
        if ours is None:
            return "refused, but a peer reads it", details[0]
        if ours.dtype.kind == "f" or ours.shape[2] not in (1, 3):
            return "read; measurements, which the peers rescale", ""
        difference = np.inf
        if ours.shape[:2] == theirs.shape[:2]:
            difference = np.abs(ours * np.float32(255 / white(ours.dtype)) - theirs).mean()
        if difference < MOST_DIFFERENCE:
            return "agrees", ""
        details.append(f"{difference:.1f} levels {peer.__name__.replace('_', ' ')}")
    outcome = "differs" if has_peer else "read by none" if ours is None else "read by cnn alone"
    return outcome, "; ".join(details)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    folder, counts = parser.parse_args().folder, Counter()
    warnings.simplefilter("ignore")
    with suppress(ImportError):
        from pillow_heif import register_heif_opener

        register_heif_opener()
    for path in sorted(folder.rglob("*")):
        if path.suffix.lower() in SUFFIXES and path.is_file():
            outcome, details = verdict(path)
            counts[outcome] += 1
            if details:
                print(f"{path.relative_to(folder)}: {outcome}: {details}", flush=True)
    for outcome, count in [*counts.most_common(), ("in all", counts.total())]:
        print(f"{count:5} {outcome}")


if __name__ == "__main__":
    main()
