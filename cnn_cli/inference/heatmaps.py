"""Where a network found its evidence, drawn over the picture.

This is HiResCAM (Draelos and Carin, 2020). It equals Grad-CAM on a network that ends in `gap`, and
stays right after `flatten`, where averaging the gradient over the map would mix places up.
"""

import os
from collections.abc import Sequence
from pathlib import Path

import numpy as np

from cnn_cli.errors import UsageError
from cnn_cli.geometry import Pair
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.attention import DotProductAttention
from cnn_cli.graph.ops.linear import Conv
from cnn_cli.graph.ops.pooling import Pool
from cnn_cli.graph.tensors import Tensor
from cnn_cli.inference.backdrops import Backdrop, backdrop_of
from cnn_cli.inference.batching import model_input
from cnn_cli.inference.drawing import GLOW, Saver, coloured
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images.picture import luma
from cnn_cli.models.model import Model
from cnn_cli.runtime.probe import contributions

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
        self.cut, self._centres, self._spacing = last_map(model.network)
        # Only the few layers after the map need a gradient, so only they run on NumPy.
        self._head = model.stages(self.cut)[-1]

    def draw(self, source: Input, data: bytes, features: np.ndarray, label: int) -> None:
        """`features` is the values of `cut`."""
        if self._saver.is_done(name := _name(source)):
            return
        pixels = model_input(source, data, self._model)
        evidence = self.cut.as_map(contributions(self._head, features, label)).sum(axis=2)
        backdrop = backdrop_of(source, data, pixels, self._model.preprocessing)
        self._saver.save(_overlay(backdrop, *self._spread(evidence, backdrop)), name)

    def _spread(self, evidence: np.ndarray, backdrop: Backdrop) -> tuple[np.ndarray, np.ndarray]:
        """The heat at each pixel of the backdrop, in 0-1, and whether the network saw it."""
        weights, seen = [], []
        for axis, places in enumerate((backdrop.rows, backdrop.columns)):
            cells = (places - self._centres[axis]) / self._spacing[axis]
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


def last_map(network: Graph) -> tuple[Tensor, np.ndarray, Pair]:
    """The last map that all evidence passes through.

    Also the input pixel under its first cell, and how many pixels apart its cells are.
    """
    centres, sides = {network.input: np.zeros(2)}, np.array(network.input.shape.extent)
    spacings, before_attention = {network.input: network.input.jump}, set[Tensor]()
    for node in network.expanded().nodes:
        x, y = node.input, node.output
        centres[y], spacings[y] = centres[x], spacings[x] if y.grid else y.jump
        if isinstance(node.op, Conv | Pool):
            shift = [(axis.span - 1) / 2 - axis.before for axis in node.window]
            centres[y] = centres[x] + np.multiply(shift, x.jump)
        if isinstance(node.op, DotProductAttention):
            before_attention = set(centres) - {y}

    def shows_places(tensor: Tensor) -> bool:
        # After the last attention, the class token may be all that is read.
        if not all(spacing := spacings[tensor]) or (tensor.grid and tensor not in before_attention):
            return False
        least = np.maximum(np.minimum(sides, _LEAST_SIDE), _LEAST_COVER * sides / spacing)
        return not tensor.flat and bool(((tensor.grid or tensor.shape.extent) >= least).all())

    *_, chosen = filter(shows_places, network.cuts())
    return chosen, centres[chosen], spacings[chosen]


def _overlay(backdrop: Backdrop, heat: np.ndarray, seen: np.ndarray) -> np.ndarray:
    """The picture in grey, so that every colour is heat; what the network did not see is dark."""
    grey = luma(backdrop.pixels) * np.where(seen, 0.75, 0.3).astype(np.float32)[..., None]
    opacity = 0.65 * np.minimum(2.5 * heat, 1).astype(np.float32)[..., None]
    return np.rint(grey + opacity * (coloured(heat, GLOW) - grey)).astype(np.uint8)
