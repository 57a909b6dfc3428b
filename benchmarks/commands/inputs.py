"""The files that the command lines name, at each size. Every picture is made from real photos."""

import shutil
from itertools import cycle, islice
from math import isqrt
from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import pyvips
from PIL import Image

from benchmarks.measure import CNN, run

TILE = 250


class Size(NamedTuple):
    pixels: int
    files: int
    rows: int
    """Small grey pictures in a data set, and a tenth of the values in a text matrix."""
    blocks: int
    """Of a network."""


SIZES = {
    "small": Size(100_000, 20, 200, 1),
    "usual": Size(3_000_000, 250, 6_000, 8),
    "tenfold": Size(30_000_000, 2_500, 60_000, 80),
}


def make_inputs(photos: list[Path], size: Size, folder: Path) -> None:
    folder.mkdir(parents=True)
    chosen = [photos[index * len(photos) // size.files] for index in range(size.files)]
    _pictures(chosen, size, folder)
    _collections(chosen, size, folder)
    block = "res(conv(16,3,pad=1), bn, relu), "
    (folder / "net.txt").write_text(f"conv(16,3), {block * size.blocks}gap, dense")
    np.savetxt(folder / "dense.txt", np.arange(25).reshape(5, 5) ** 3 % 11, "%d")
    np.save(folder / "layer.npy", np.random.default_rng(0).normal(size=(8, 3, 3, 3)))
    for data, model, *options in (
        ("photos", "photos"),
        ("grey.npz", "grey", "--epochs", 1),
        (folder.parent / "small/grey.npz", "deep", "--epochs", 1, "--arch", folder / "net.txt"),
    ):
        path = folder / f"{model}.safetensors"
        quick = ["--epochs", 1] * (model == "photos")
        run([*CNN, "train", folder / data, "-o", path, *options, *quick])
        run([*CNN, "export", path])
    foreign = onnx.load(folder / "grey.onnx")
    del foreign.metadata_props[:]
    onnx.save(foreign, folder / "foreign.onnx")


def _pictures(photos: list[Path], size: Size, folder: Path) -> None:
    height, width = isqrt(size.pixels * 2 // 3), isqrt(size.pixels * 3 // 2)
    rows, columns = height // TILE + 1, width // TILE + 1
    tiles = [
        Image.open(photo).convert("RGB").resize((TILE, TILE))
        for photo in islice(cycle(photos), rows * columns)
    ]
    grid = np.reshape(tiles, (rows, columns, TILE, TILE, 3)).swapaxes(1, 2)
    pixels = grid.reshape(rows * TILE, -1, 3)[:height, :width]
    picture = pyvips.Image.new_from_array(pixels, interpretation="srgb")
    for name in ("p.png[compression=3,filter=up]", "p.jpg[Q=90]", "p.webp[effort=0]", "p.tif"):
        picture.write_to_file(f"{folder}/{name}")
    picture.colourspace("rgb16").pngsave(folder / "deep.png", compression=1, bitdepth=16)
    picture.bandjoin(picture[0].flipver()).pngsave(folder / "alpha.png", compression=1)
    np.save(folder / "p.npy", pixels[..., 1].astype(np.float32))
    side = isqrt(10 * size.rows)
    np.savetxt(folder / "m.csv", pixels[:side, :side, 1], "%d", ",")
    first, *others = tiles[: len(tiles) // 3 + 1]
    first.save(folder / "frames.gif", save_all=True, append_images=others)
    first.save(folder / "pages.tif", save_all=True, append_images=others)


def _collections(photos: list[Path], size: Size, folder: Path) -> None:
    (folder / "scans").mkdir()
    listed, thumbnails = ["file,label"], []
    for index, photo in enumerate(photos):
        name = Path("photos", photo.parent.name, photo.name)
        (folder / name).parent.mkdir(parents=True, exist_ok=True)
        shutil.copyfile(photo, folder / name)
        listed.append(f"{name},{photo.parent.name}")
        grey = Image.open(photo).convert("L")
        grey.save(folder / f"scans/{index}.png", compress_level=1)
        thumbnails.append(grey.resize((28, 28)))
    (folder / "labels.csv").write_text("\n".join(listed))
    (folder / "names.txt").write_text("".join(f"scans/{n}.png\n" for n in range(len(photos))))
    rng, picks = np.random.default_rng(0), np.arange(size.rows) % len(photos)
    images = np.array(thumbnails)[picks] // 2 + rng.integers(
        64, size=(size.rows, 28, 28), dtype="B"
    )
    labels = np.unique([photo.parent.name for photo in photos], return_inverse=True)[1][picks]
    np.savez(folder / "grey.npz", x_train=images, y_train=labels)
    np.savetxt(folder / "pixels.csv", np.c_[labels, images.reshape(size.rows, -1)], "%d", ",")
