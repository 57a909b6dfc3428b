"""Cross-correlating a float32 strip with the tuned GPU kernels."""

from typing import Any

import numpy as np

from cnn_cli.backends.cuda.launch import Launch, count_of, power_of_two
from cnn_cli.backends.devices import Array
from cnn_cli.filtering.algorithms.correlation import Algorithm, Taps, banded
from cnn_cli.filtering.strips import Start, tap
from cnn_cli.geometry import Axis, Window

# Estimates from counts of loads and products; benchmarks.gpu.filtering measures around them.
MOST_TAPS = 81
MOST_BAND_SPAN = 65
_MOST_VALUES = 1 << 30
"""The kernels index with 32 bits."""


class _Launched(Algorithm):
    """Subclasses give the launch for a strip and its result."""

    cost = 1

    def __init__(self, weights: np.ndarray, window: Window, start: Start) -> None:
        self.weights, self.window, self._start = weights, window, start
        self._tables: dict[str, Array] = {}

    def __call__(self, xp: Any, block: Array) -> Array:
        if block.size > _MOST_VALUES:
            return Taps(self.weights, self.window)(xp, block)
        self._tables = self._tables or {name: xp.asarray(it) for name, it in self.tables().items()}
        height, width, channels = shape = tap(block, self.window, 0, 0).shape
        result, (down, across) = xp.empty(shape, np.float32), self.window.stride
        arrays = {"x": xp.ascontiguousarray(block), "y": result} | self._tables
        sizes = {"x_width": block.shape[1], "height": height, "width": width}
        constants = {"CHANNELS": channels, "DOWN": down, "ACROSS": across}
        given = arrays | {name: np.int32(it) for name, it in sizes.items()} | constants
        self._start(self.launch(given, *shape))
        return result

    def tables(self) -> dict[str, np.ndarray]:
        raise NotImplementedError

    def launch(self, given: dict[str, Any], height: int, width: int, channels: int) -> Launch:
        raise NotImplementedError


class TunedTaps(_Launched):
    def tables(self) -> dict[str, np.ndarray]:
        places = np.argwhere(self.weights) * self.window.dilation
        weights = self.weights[self.weights != 0]
        return {"places": places.astype(np.int32, order="C"), "weights": weights.astype(np.float32)}

    def launch(self, given: dict[str, Any], height: int, width: int, channels: int) -> Launch:
        rows, lanes = 8, 128
        tiles = count_of(height, rows) * count_of(width * channels, lanes)
        constants = {"TAPS": given["weights"].size, "ROWS": rows, "LANES": lanes}
        return Launch("correlate_taps", (tiles,), given | constants)


class TunedBands(_Launched):
    def __init__(self, weights: np.ndarray, window: Window, start: Start) -> None:
        super().__init__(weights, window, start)
        # Wider tiles multiply more zeros, and narrower ones load each pixel more often.
        self._lanes = min(max(power_of_two(window.columns.span - 1), 16), 64)
        self._depth = min(self._lanes, 32)
        self._steps = count_of(window.columns.reach(self._lanes), self._depth)

    def tables(self) -> dict[str, np.ndarray]:
        bands = np.zeros((len(self.weights), self._lanes, self._steps * self._depth), np.float32)
        tight = banded(self.weights, self.window.columns, self._lanes).transpose(0, 2, 1)
        bands[..., : tight.shape[2]] = tight
        return {"bands": bands}

    def launch(self, given: dict[str, Any], height: int, width: int, channels: int) -> Launch:
        rows, down = 128, self.window.rows
        tiles = count_of(height, rows) * count_of(width, self._lanes) * channels
        constants = {"GAP": down.dilation, "TAPS": down.size, "STEPS": self._steps}
        constants |= {"ROWS": rows, "LANES": self._lanes, "DEPTH": self._depth}
        return Launch("correlate_bands", (tiles,), given | constants, stages=3)


class TunedSeparable(Algorithm):
    cost = 1

    def __init__(self, column: np.ndarray, row: np.ndarray, window: Window, start: Start) -> None:
        self._down = TunedTaps(column[:, None], window._replace(columns=Axis(1)), start)
        self._across = TunedTaps(row[None], window._replace(rows=Axis(1)), start)

    def __call__(self, xp: Any, block: Array) -> Array:
        return self._across(xp, self._down(xp, block))
