"""What a folder's pictures are like, judged from a few of them."""

import os
from contextlib import suppress
from functools import lru_cache
from statistics import median_low, mode
from typing import NamedTuple

import numpy as np

from cnn_cli.cores import usable_cores
from cnn_cli.data.datasets import Files, Listing
from cnn_cli.data.decoding import on_readers, read_whole
from cnn_cli.data.preprocessing.framing import MAX_PIXELS
from cnn_cli.errors import CnnError
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.images.formats import read_picture
from cnn_cli.io.units import DIM, Levels, combined, levels_of

_FEWEST, _MOST, _MOST_BYTES = 7, 63, 20_000_000
_READERS = 2
_PHOTO = Levels("8-bit", 0, 255 * DIM, 255, 255)
"""In an 8-bit file, 0 is black and 255 is white, whatever values the picture has."""


class SampleStats(NamedTuple):
    shape: Shape
    """Upright, without alpha, and with one channel if it is grey, however it was saved."""
    dtype: np.dtype
    """Uint8, uint16 or float32."""
    levels: Levels


@lru_cache(1)
def sample_stats(listing: Listing) -> SampleStats:
    """The median size, the commonest type, and the levels of the pictures of that type."""
    files = next(it for it in (listing.train, listing.validation, listing.test) if it and it.paths)
    waiting, problems = _interleaved(files), []
    samples: list[SampleStats] = []
    while waiting and not samples:
        for result in on_readers(_stats_of, _take_sample(waiting), min(usable_cores(), _READERS)):
            if isinstance(result, SampleStats):
                samples.append(result)
            else:
                problems.append(result)
    if not samples:
        raise none_readable(listing, problems[0])
    heights, widths, channels = zip(*(it.shape for it in samples), strict=True)
    count = channels[0] if len(set(channels)) == 1 else 3
    dtype = mode(it.dtype for it in samples)
    levels = combined([it.levels for it in samples if it.dtype == dtype])
    return SampleStats(Shape(median_low(heights), median_low(widths), count), dtype, levels)


def none_readable(listing: Listing, example: CnnError) -> CnnError:
    return CnnError(f"no picture of {listing.name} can be read: {example.message}", example.hint)


def _interleaved(files: Files) -> list[str]:
    """Shuffled, so that taking from the end gives a picture of each class in turn."""
    order = np.random.default_rng(0).permutation(len(files.paths))
    order = order[np.argsort(files.targets[order], kind="stable")]
    labels = files.targets[order]
    turns = np.arange(len(order)) - np.searchsorted(labels, labels)
    return [files.paths[index] for index in order[np.argsort(turns, kind="stable")[::-1]].tolist()]


def _take_sample(waiting: list[str]) -> list[str]:
    sample: list[str] = []
    size = 0
    while waiting and len(sample) < (_MOST if size < _MOST_BYTES else _FEWEST):
        sample.append(waiting.pop())
        with suppress(OSError):
            size += os.path.getsize(sample[-1])
    return sample


def _stats_of(path: str) -> SampleStats | CnnError:
    try:
        picture = read_picture(read_whole(path), path, MAX_PIXELS)
        pixels = picture.pixels[..., :-1] if picture.has_alpha else picture.pixels
        levels = _PHOTO if pixels.dtype == np.uint8 else levels_of(pixels, path)
    except CnnError as error:
        return CnnError(error.message, error.hint)
    height, width, channels = pixels.shape
    is_grey = all((row == row[:, :1]).all() for row in pixels)
    dtype = pixels.dtype if pixels.dtype.kind == "u" else np.dtype(np.float32)
    return SampleStats(Shape(height, width, 1 if is_grey else channels), dtype, levels)
