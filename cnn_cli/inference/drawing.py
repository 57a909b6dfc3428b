"""What heatmaps and contact sheets share: colours, and saving under derived names."""

import os
from collections.abc import Collection
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.io.files.results import make_results_folder
from cnn_cli.io.files.saving import saving
from cnn_cli.io.images.formats import SUFFIXES
from cnn_cli.io.images.picture import Encoding, Picture
from cnn_cli.io.images.writing import write_picture

# Each grows steadily lighter towards high values, or towards zero, so it reads without colour too.
GLOW = ((0, 0, 10), (80, 20, 110), (190, 55, 85), (250, 140, 10), (255, 250, 160))
SIGNED = ((20, 70, 160), (110, 165, 215), (238, 238, 238), (235, 135, 105), (165, 15, 35))


def coloured(shares: np.ndarray, colours: tuple[tuple[int, int, int], ...]) -> np.ndarray:
    """HxW values in 0-1 as HxWx3 uint8, along a scale of evenly spaced colours."""
    levels, stops = np.linspace(0, 1, 256), np.linspace(0, 1, len(colours))
    table = np.stack([np.interp(levels, stops, each) for each in np.transpose(colours)], axis=1)
    return np.rint(table).astype(np.uint8).take(eight_bit(shares), axis=0)


def eight_bit(shares: np.ndarray) -> np.ndarray:
    return np.rint(255 * np.nan_to_num(shares).clip(0, 1)).astype(np.uint8)


def over_peak(values: np.ndarray) -> np.ndarray:
    """The values scaled into -1 to 1, with zero kept in place."""
    return values / (np.abs(values).max() or 1)


def viewable(pixels: np.ndarray) -> np.ndarray:
    """HxWxC pixels of any type and channel count as HxWx3 uint8."""
    shown = pixels[..., :3] if pixels.shape[2] > 2 else pixels[..., :1].repeat(3, axis=2)
    if shown.dtype == np.uint8:
        return shown
    low, high = min(float(shown.min()), 0), max(float(shown.max()), 1)
    return eight_bit((shown.astype(np.float32) - low) / (high - low))


class Saver(NamedTuple):
    """Writes PNG files into a folder, and replaces an existing one only with `force`."""

    folder: Path
    inputs: Collection[str]
    """The real paths of the files that are read."""
    force: bool = False
    skip_existing: bool = False

    def is_done(self, name: Path | str) -> bool:
        return self.skip_existing and os.path.isfile(self.folder / name)

    def save(self, pixels: np.ndarray, name: Path | str) -> None:
        path = self.folder / name
        if os.path.realpath(path) in self.inputs:
            raise CnnError(f"{path} is an input, so it is not overwritten", "Name another folder.")
        make_results_folder(self.folder)
        with saving(path, derived=True, force=self.force) as stream:
            write_picture(Picture([pixels]), SUFFIXES[".png"], stream, Encoding(), [])
