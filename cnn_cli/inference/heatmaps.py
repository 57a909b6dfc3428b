"""Where a network found its evidence, drawn over the picture.

This is HiResCAM (Draelos and Carin, 2020). It equals Grad-CAM on a network that ends in `gap`, and
stays right after `flatten`, where averaging the gradient over the map would mix places up.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cnn_cli.errors import UsageError
from cnn_cli.inference.backdrops import Backdrop, backdrop_of
from cnn_cli.inference.drawing import GLOW, Saver, coloured
from cnn_cli.inference.predict import model_input
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images.picture import luma
from cnn_cli.models.model import Model
from cnn_cli.nn import ops
from cnn_cli.nn.network import Network
from cnn_cli.runtime.probe import Probe

_LEAST_SIDE, _LEAST_COVER = 4, 0.7
"""A map says little about place if it is coarser, or its cells span less of the input's side."""
_BLUR = 0.5
"""In cells of the map."""


class Heatmaps:
    """Refuses at once if two inputs' heatmaps would have one name."""

    def __init__(
        self, model: Model, inputs: Sequence[Input], folder: Path, force: bool, skip_existing: bool
    ) -> None:
        self._model = model
        owners: dict[Path, Input] = {}
        for source in (each for each in inputs if not each.problem):
            owner = owners.setdefault(name := _name(source), source)
            if owner.path != source.path:
                raise UsageError(
                    f"{owner.label} and {source.label} would both be drawn as {folder / name}",
                    "Draw them in separate runs, into different folders.",
                )
        read = {os.path.realpath(source.path) for source in inputs if source.path}
        self._saver = Saver(folder, read, force, skip_existing)
        self.cut, self._map, self._centres = last_map(model.network)
        # Only the few layers after the map need a gradient, so only they run on NumPy.
        self._probe = Probe(model.stages(self.cut)[-1])

    def draw(self, source: Input, data: bytes, features: np.ndarray, label: int) -> None:
        """`features` is the map's values: what enters the layer of number `cut`."""
        if self._saver.is_done(name := _name(source)):
            return
        pixels = model_input(source, data, self._model)
        evidence = self._probe.contributions(features, label).sum(axis=2)
        backdrop = backdrop_of(source, data, pixels, self._model.preprocessing)
        self._saver.save(_overlay(backdrop, *self._spread(evidence, backdrop)), name)

    def _spread(self, evidence: np.ndarray, backdrop: Backdrop) -> tuple[np.ndarray, np.ndarray]:
        """The heat at each pixel of the backdrop, in 0-1, and whether the network saw it."""
        weights, seen = [], []
        for axis, places in enumerate((backdrop.rows, backdrop.columns)):
            cells = (places - self._centres[axis]) / self._map.jump[axis]
            count = evidence.shape[axis]
            inside = cells.clip(0, count - 1)[:, None]
            near = np.exp(-0.5 * ((inside - np.arange(count)) / _BLUR) ** 2)
            fading = np.exp(-0.5 * (cells[:, None] - inside) ** 2)
            weights.append(fading * near / near.sum(axis=1, keepdims=True))
            seen.append((places >= -1) & (places <= self._model.network.input.shape[axis]))
        mask = np.outer(*seen)
        heat = np.maximum(weights[0] @ evidence @ weights[1].T, 0) * mask
        return heat / (heat.max() or 1), mask


def _name(source: Input) -> Path:
    return source.relative.parent / f"{source.relative.stem}_heatmap.png"


def last_map(network: Network) -> tuple[int, ops.Tensor, np.ndarray]:
    """The last map that all evidence passes through.

    It comes with the number of layers before it, and the input pixel under its first cell.
    """
    centres = {network.input: np.zeros(2)}
    chosen, open_forks, sides = network.input, 0, np.array(network.input.shape.extent)
    layers = cut = 0
    for op in network.ops:
        centres[op.y] = centres[op.x]
        if isinstance(op, ops.Convolve | ops.Pool):
            shift = [(axis.span - 1) / 2 - axis.before for axis in op.window]
            centres[op.y] = centres[op.x] + np.multiply(shift, op.x.jump)
        elif isinstance(op, ops.Fork):
            centres[op.other] = centres[op.x]
        open_forks += isinstance(op, ops.Fork) - isinstance(op, ops.Add)
        layers += not open_forks
        least = np.maximum(np.minimum(sides, _LEAST_SIDE), _LEAST_COVER * sides / op.y.jump)
        if not open_forks and not op.y.flat and (op.y.shape.extent >= least).all():
            cut, chosen = layers, op.y
    return cut, chosen, centres[chosen]


def _overlay(backdrop: Backdrop, heat: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The picture in grey, so that every colour is heat; what the network did not see is dark."""
    grey = luma(backdrop.pixels) * np.where(seen, 0.75, 0.3).astype(np.float32)[..., None]
    opacity = 0.65 * np.minimum(2.5 * heat, 1).astype(np.float32)[..., None]
    return np.rint(grey + opacity * (coloured(heat, GLOW) - grey)).astype(np.uint8)
