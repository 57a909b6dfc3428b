"""Cross-correlating with large dense kernels by Fourier transforms."""

from math import prod
from typing import Any

import numpy as np

from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms.correlation import MULTIPLY_ADDS_A_PASS, Algorithm, banded
from cnn_cli.filtering.strips import along, tap
from cnn_cli.geometry import Pair, Window

FFT_PASSES = 90
_CACHED_VALUES = 300_000


class ColumnSpectra(Algorithm):
    """Transforms only the columns. Each frequency is then a 1-D correlation along the rows.

    Every step is a matrix product, which on short columns beats an FFT.
    """

    planar = True

    def __init__(self, weights: np.ndarray, window: Window) -> None:
        self.weights, self.window = weights, window
        down, across = window
        self.least_rows = max(3 * down.span // 2, 16) // down.stride + 1
        self._tile = 16 if across.span <= 16 * across.stride + 1 else 32
        self._input_tile = self._tile * across.stride
        self._parts = -(-across.reach(self._tile) // self._input_tile)
        """How many tiles of the input a tile of the result reads."""
        length = down.reach(self.least_rows)
        each_row = (length + 2 * self._parts * self._tile) * across.stride + self.least_rows
        work = length * each_row / self.least_rows
        self.cost = work / MULTIPLY_ADDS_A_PASS + (3 * self._parts + 4) * across.stride
        self._matrices: dict[tuple[int, np.dtype], list[Array]] = {}

    def __call__(self, xp: Any, block: Array) -> Array:
        (height, width, channels), (down, across) = block.shape, self.window
        # The channels lie end to end, with room after them for the last tile's windows.
        starts = -(-width // across.stride)
        tiles = -(-channels * starts // self._tile)
        lines = xp.empty((height, (tiles + self._parts - 1) * self._input_tile), block.dtype)
        used = channels * starts * across.stride
        planes = lines[:, :used].reshape(height, channels, -1)
        planes[..., :width] = block.swapaxes(1, 2)
        planes[..., width:] = lines[:, used:] = 0
        count = (height - down.span) // down.stride + 1
        result = xp.empty((count, tiles * self._tile), block.dtype)
        step = -(-count // max(round(count / self.least_rows), 1))
        for top in range(0, count, step):
            rows = result[top : top + step]
            band = lines[top * down.stride :][: down.reach(len(rows))]
            cached = max(_CACHED_VALUES // (len(band) * self._input_tile), 16)
            at_once = cached if xp is np else tiles
            for first in range(0, tiles, at_once):
                part = rows[:, first * self._tile :][:, : at_once * self._tile]
                read = (at_once + self._parts - 1) * self._input_tile
                self._correlate(xp, band[:, first * self._input_tile :][:, :read], part)
        planes = result[:, : channels * starts].reshape(count, channels, starts)
        return planes.swapaxes(1, 2)[:, : (width - across.span) // across.stride + 1]

    def _correlate(self, xp: Any, lines: Array, result: Array) -> None:
        if (key := (len(lines), lines.dtype)) not in self._matrices:
            made = self._make(len(lines))
            self._matrices[key] = [xp.asarray(np.ascontiguousarray(m, lines.dtype)) for m in made]
        forward, weights, backward = self._matrices[key]
        tile, frequencies = self._tile, len(forward) // 2
        tiles = result.shape[1] // tile
        # Tiles x frequencies x (a tile's real parts, then its imaginary parts).
        spectra = forward @ lines.reshape(len(lines), -1, self._input_tile).swapaxes(0, 1)
        spectra = spectra.reshape(-1, frequencies, 2 * self._input_tile).swapaxes(0, 1)
        total, term = (xp.empty((tiles, frequencies, 2 * tile), lines.dtype) for _ in range(2))
        for part in range(self._parts):
            into = term if part else total
            xp.matmul(spectra[:, part : part + tiles], weights[part], out=into.swapaxes(0, 1))
            if part:
                total += term
        places = result.reshape(len(result), tiles, tile).swapaxes(0, 1)
        xp.matmul(backward, total.reshape(tiles, -1, tile), out=places)

    def _make(self, length: int) -> tuple[np.ndarray, np.ndarray, np.ndarray]:
        """The transform, each part's weights and the inverse. A complex number is two reals."""
        down, across = self.window
        waves = np.fft.rfft(np.eye(length), axis=0)
        forward = np.stack([waves.real, waves.imag], axis=1).reshape(-1, length)
        unit = np.eye(len(waves))
        backward = np.stack([np.fft.irfft(unit * z, length, axis=0) for z in (1, 1j)], axis=2)
        rows = (waves[:, : down.span : down.dilation] @ self.weights).conj()
        bands = np.zeros((len(rows), self._parts * self._input_tile, self._tile), complex)
        band = banded(rows, across, self._tile)
        bands[:, : band.shape[1]] = band
        parts = bands.reshape(len(rows), -1, self._input_tile, self._tile).swapaxes(0, 1)
        weights = np.block([[parts.real, parts.imag], [-parts.imag, parts.real]])
        return forward, weights, backward.reshape(length, -1)[along(down, 0, length)]


class Fourier(Algorithm):
    """A product of spectra, whose cost hardly grows with the kernel.

    A stride splits the input and the weights into phases, whose products add up to the spectrum of
    just the outputs kept.
    """

    planar = True

    def __init__(self, weights: np.ndarray, window: Window, precise: bool) -> None:
        self.weights, self.window, self.precise = weights, window, precise
        self.cost = FFT_PASSES * (1 + precise / 2) * (prod(window.stride) + 1) / 2
        # A tall kernel's strips do not fit in the cache.
        self.cost *= 1 + min(window.rows.span / 200, 2)
        self.least_rows = (
            _quick_length(4 * window.rows.span) - window.rows.span
        ) // window.rows.stride + 1
        self._spectra: dict[Pair, Array] = {}

    def __call__(self, xp: Any, block: Array) -> Array:
        (height, width, channels), (down, across) = block.shape, self.window
        shape = _quick_length(-(-height // down.stride)), _quick_length(-(-width // across.stride))
        real = np.float64 if self.precise else block.dtype
        if (spectra := self._spectra.get(shape)) is None:
            spread = np.zeros(self.window.span)
            spread[:: down.dilation, :: across.dilation] = self.weights
            spectra = xp.fft.rfft2(self._phases(xp, xp.asarray(spread), shape, np.float64)).conj()
            spectra = spectra.astype(np.result_type(real, np.complex64))
            # Only the newest are kept: one picture's strips have few shapes, but a batch's many.
            self._spectra = dict([*self._spectra.items()][-3:]) | {shape: spectra}
        kept = tap(block, self.window, 0, 0).shape
        result = xp.empty((channels, *kept[:2]), block.dtype)
        for channel in range(channels):
            # Without a norm, NumPy would transform float32 in float64.
            products = xp.fft.rfft2(
                self._phases(xp, block[..., channel], shape, real), norm="ortho"
            )
            products *= spectra
            rows = xp.fft.ifft(products.sum(axis=(0, 1)), axis=0, norm="ortho")[: kept[0]]
            result[channel] = xp.fft.irfft(rows, shape[1], norm="ortho")[:, : kept[1]]
        return result.transpose(1, 2, 0)

    def _phases(self, xp: Any, plane: Array, shape: Pair, dtype: Any) -> Array:
        """Split a plane into one subsampled plane of `shape` for each offset within the stride."""
        down, across = self.window
        padded = xp.zeros((shape[0] * down.stride, shape[1] * across.stride), dtype)
        padded[: len(plane), : plane.shape[1]] = plane
        phases = padded.reshape(shape[0], down.stride, shape[1], across.stride)
        return phases.transpose(1, 3, 0, 2)[: down.span, : across.span]


def _quick_length(least: int) -> int:
    """The next length that is a power of two times a few threes and fives."""
    odd_parts = (1, 3, 5, 9, 15, 25, 45)
    return min(odd << (-(-least // odd) - 1).bit_length() for odd in odd_parts)
