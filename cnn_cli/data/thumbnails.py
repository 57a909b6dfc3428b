"""Pictures reduced to the few numbers by which they are compared: thumbnails and cosine waves.

For sides of up to 1,000 pixels, the matrix products that read pixels add whole numbers that their
type holds exactly, so no result depends on the order in which a machine's BLAS adds them.
"""

import math
from collections.abc import Iterator, Sequence

import numpy as np

from cnn_cli.data.datasets import Split

SPECTRUM = 12
"""A spectrum is a picture's lowest 12x12 cosine waves."""
_SMALLEST_SIDE, _ENOUGH_ROWS = 8, 72
_CHUNK_VALUES = 150_000
_LUMA = np.array([3.0, 6.0, 1.0])


class Pixels:
    """The pictures of some splits, numbered through all of them."""

    def __init__(self, splits: Sequence[Split]) -> None:
        self._splits = splits
        self.labels = np.concatenate([split.targets for split in splits])
        height, width, channels = splits[0].images.shape[1:]
        self.values = height * width * channels
        # Reading is most of the cost, and a large picture has more rows than a thumbnail needs.
        step = max(height // _ENOUGH_ROWS, 1)
        self._rows = slice((height - 1) % step // 2, None, step)
        self.shape = len(range(height)[self._rows]), width, channels
        """Of a picture as it is read."""
        self.are_tiny = min(height, width) < _SMALLEST_SIDE
        self.resaving_error = 0.32 / (height * width) ** 0.25
        """How far resizing or compressing moves a spectrum. More pixels average more of it out."""
        # Unequal weights keep planes that add up to 1, such as a board's, from cancelling.
        self._mix = _LUMA if channels == 3 else 1.0 + np.arange(channels) % 7

    def chunks(self, pictures: np.ndarray) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Some of the pictures at a time, and their pixels as whole float32s, NxHx(WxC)."""
        first, step = 0, _CHUNK_VALUES // math.prod(self.shape) + 1
        for split in self._splits:
            own = pictures[(pictures >= first) & (pictures < first + len(split))]
            for start in range(0, len(own), step):
                at = own[start : start + step]
                pixels = split.images[split.rows[at - first], self._rows]
                pixels = pixels.reshape(len(at), self.shape[0], -1)
                if pixels.dtype != np.uint8:
                    pixels = levels(pixels - pixels.min(axis=(1, 2), keepdims=True), 1023)
                yield at, pixels.astype(np.float32, copy=False)
            first += len(split)

    def projected(
        self, pictures: np.ndarray, down: np.ndarray, across: np.ndarray
    ) -> Iterator[tuple[np.ndarray, np.ndarray]]:
        """Chunks of pictures, and their weighted sums down and across, as NxDOWNxCxACROSS."""
        _, width, channels = self.shape
        for at, pixels in self.chunks(pictures):
            rows = (down @ pixels).reshape(len(at), -1, width, channels).swapaxes(2, 3)
            sums = rows.astype(float, order="C").reshape(-1, width) @ across.T.astype(float)
            yield at, sums.reshape(len(at), len(down), channels, -1)

    def grey(self, planes: np.ndarray) -> np.ndarray:
        if len(self._mix) == 1:
            return planes[:, :, 0]
        return np.einsum("nycx,c->nyx", planes, self._mix.astype(planes.dtype))

    def waves(
        self, pictures: np.ndarray, count: int
    ) -> Iterator[tuple[np.ndarray, np.ndarray, np.ndarray]]:
        """Chunks of pictures, their lowest grey waves without the mean, and each channel's."""
        down, across = (_cosines(length, count) for length in self.shape[:2])
        flat = np.outer(down.sum(1), across.sum(1)).astype(float)
        # Low waves are the strongest in most pictures, and would drown the others.
        gains = np.sqrt(np.add.outer(*[np.arange(count)] * 2))
        for at, planes in self.projected(pictures, down, across):
            waves = self.grey(planes)
            # Rounded cosines do not sum to zero, so some of the mean leaks into each wave.
            yield at, (waves - waves[:, :1, :1] / flat[0, 0] * flat) * gains, planes

    def spectra(self, pictures: np.ndarray) -> tuple[np.ndarray, np.ndarray]:
        """Waves of length 1, which a slight blur does not change, and tints.

        A tint is the channels' shares of the mean, and of the lowest waves.
        """
        new, order = np.unique(pictures, return_inverse=True)
        spectra, tints = [], []
        for _, waves, planes in self.waves(new, SPECTRUM):
            spectra.append(_unit(_standard_sharpness(waves)))
            lowest = np.sqrt(np.square(planes[:, 1:3, :, 1:3]).sum(axis=(1, 3)))
            tints.append(np.hstack([_unit(planes[:, 0, :, 0]), _unit(lowest)]) / 4)
        return np.concatenate(spectra)[order], np.concatenate(tints)[order]


def _standard_sharpness(waves: np.ndarray) -> np.ndarray:
    """Each blurred or sharpened until its energy has the same mean squared frequency."""
    squares = np.add.outer(*[np.square(np.arange(SPECTRUM) / SPECTRUM)] * 2)
    powers = np.stack([squares**power for power in range(3)], axis=2).reshape(-1, 3)
    # Newton's method. A Gaussian blur multiplies each wave by exp(-k * its squared frequency).
    for _ in range(3):
        total, first, second = (np.square(waves).reshape(len(waves), -1) @ powers + 1e-30).T
        mean = first / total
        step = (0.3 - mean) / (2 * (second / total - mean**2) + 1e-3)
        waves = waves * np.exp(step.clip(-1, 1)[:, None, None] * squares)
    return waves


def _unit(arrays: np.ndarray) -> np.ndarray:
    squares = np.square(arrays).sum(axis=tuple(range(1, arrays.ndim)), keepdims=True)
    return arrays / np.sqrt(np.maximum(squares, 1e-30))


def _cosines(length: int, count: int) -> np.ndarray:
    angles = np.outer(np.arange(count), np.arange(length) + 0.5) * np.pi / length
    return np.rint(16 * np.cos(angles)).astype(np.float32)


def tents(length: int, side: int) -> np.ndarray:
    """The weights that resize a length to a thumbnail's side. Every row has the same sum."""
    centres = (np.arange(side)[:, None] + 0.5) * length / side
    weights = (1 - abs(np.arange(length) + 0.5 - centres) / max(length / side, 1)).clip(0)
    running = weights.cumsum(axis=1)
    return np.diff(np.rint(running / running[:, -1:] * 4096), prepend=0).astype(np.float32)


def levels(maps: np.ndarray, most: int) -> np.ndarray:
    """Each map scaled to whole numbers, of which the largest in size is `most`."""
    maps = maps.astype(np.float32)
    maps *= most / np.maximum(abs(maps).max(axis=(1, 2), keepdims=True), 1e-30)
    return np.rint(maps, out=maps)
