"""Contact sheets of a model's filters, and of its feature maps for one picture."""

import math
from collections.abc import Callable, Iterator, Sequence
from functools import partial
from typing import NamedTuple

import numpy as np

from cnn_cli.concurrency import in_order
from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Conv, Dense, Flatten
from cnn_cli.graph.tensors import Tensor
from cnn_cli.inference.batching import model_input
from cnn_cli.inference.drawing import GLOW, SIGNED, Saver, coloured, eight_bit, over_peak, viewable
from cnn_cli.io.files.inputs import Input
from cnn_cli.io.images.contact_sheet import contact_sheet
from cnn_cli.models.model import Model
from cnn_cli.runtime.probe import trace

_MOSAIC_SIDE = 32
"""How many weights fit across the tile of a filter that has many input channels."""


class Sheet(NamedTuple):
    name: str
    layer: str
    kind: str
    shown: int
    total: int
    """How many filters or channels the layer has."""
    draw: Callable[[], np.ndarray]


def plan_sheets(model: Model, image: Input | None, layers: Sequence[str], most: int) -> list[Sheet]:
    """Of the layers named, or of all. Names sort in the order in which the layers run."""
    nodes = model.network.nodes
    names = [each.name for each in nodes]
    for layer in layers:
        if layer not in names:
            raise UsageError(f"the model has no layer '{layer}'", suggest(layer, names))
    tags = {
        each: _tag(number, each.name, model.network)
        for number, each in enumerate(nodes, 1)
        if not layers or each.name in layers
    }
    sheets = list(_filter_sheets(model, tags, most))
    if image:
        sheets += _map_sheets(model, image, tags, most)
    if not sheets:
        hint = "Only convolutions have filters; name an IMAGE to see other layers' maps."
        raise CnnError(f"nothing to draw for {', '.join(layers) or 'this model'}", hint)
    return sheets


def write_sheets(sheets: Sequence[Sheet], saver: Saver, threads: int) -> Iterator[CnnError | None]:
    """For each sheet in order, why it was not written."""

    def write(sheet: Sheet) -> CnnError | None:
        try:
            if not saver.is_done(sheet.name):
                saver.save(sheet.draw(), sheet.name)
        except CnnError as error:
            return error
        return None

    return in_order(write, sheets, threads)


def _tag(number: int, name: str, network: Graph) -> str:
    return f"{number:0{len(str(len(network.nodes)))}}_{name}"


def _filter_sheets(model: Model, tags: dict[Node, str], most: int) -> Iterator[Sheet]:
    for node, tag in tags.items():
        if isinstance(node.op, Conv | Dense) and (source := _map_read_by(node, model.network)):
            weights = model.weights[node.parameters[0].name]
            if weights.ndim == 2:
                weights = weights.reshape(-1, source.shape.channels, *source.shape.extent)
            in_colour = source is model.network.input and weights.shape[1] == 3
            draw = partial(_draw_filters, node.name, weights[:most], in_colour)
            counts = min(most, len(weights)), len(weights)
            yield Sheet(f"filters_{tag}.png", node.name, "filters", *counts, draw)


def _map_read_by(node: Node, network: Graph) -> Tensor | None:
    """The map that a layer's weights lie over: a dense layer that reads a vector has none."""
    writers, tensor = {each.output: each for each in network.nodes}, node.input
    while tensor.flat and isinstance(writers[tensor].op, Flatten | Dropout):
        tensor = writers[tensor].input
    return tensor if isinstance(node.op, Conv) or tensor.shape.pixels > 1 else None


def _draw_filters(layer: str, filters: np.ndarray, in_colour: bool) -> np.ndarray:
    if in_colour:
        tiles = [eight_bit(0.5 + over_peak(each.transpose(1, 2, 0)) / 2) for each in filters]
    else:
        tiles = [_mosaic(each) for each in filters]
    return contact_sheet(tiles, [f"{layer} #{index + 1}" for index in range(len(tiles))])


def _mosaic(kernels: np.ndarray) -> np.ndarray:
    """A CxHxW filter's kernels side by side; the strongest of them, if not all fit."""
    _, height, width = kernels.shape
    gap = int(height * width > 1)
    room = max((_MOSAIC_SIDE + gap) // (max(height, width) + gap), 1) ** 2
    kept = kernels[_highest(np.square(kernels).sum(axis=(1, 2)), room)]
    across = math.ceil(math.sqrt(len(kept)))
    down = -(-len(kept) // across)
    cells = np.full((down * across, height + gap, width + gap, 3), 255, np.uint8)
    cells[: len(kept), :height, :width] = coloured(0.5 + over_peak(kept) / 2, SIGNED)
    grid = cells.reshape(down, across, *cells.shape[1:]).swapaxes(1, 2)
    tile = grid.reshape(down * (height + gap), across * (width + gap), 3)
    return tile[: tile.shape[0] - gap, : tile.shape[1] - gap]


def _map_sheets(model: Model, image: Input, tags: dict[Node, str], most: int) -> list[Sheet]:
    pixels, prefix = model_input(image, image.read(), model), f"maps_{image.relative.stem}"
    shown = pixels if pixels.dtype == np.uint8 else model.preprocessing.units.viewable(pixels)
    draw = partial(contact_sheet, [viewable(shown)], ["input"])
    sheets = [Sheet(f"{prefix}_{_tag(0, 'input', model.network)}.png", "input", "maps", 1, 1, draw)]
    wanted = {each.output: each for each in tags if each.output.shape.pixels > 1}

    def keep(tensor: Tensor, maps: np.ndarray) -> None:
        if node := wanted.get(tensor):
            maps = tensor.as_map(maps)
            channels = _highest(maps.std(axis=(0, 1)), most)
            draw = partial(_draw_maps, node.name, maps[..., channels], channels)
            name, counts = f"{prefix}_{tags[node]}.png", (len(channels), maps.shape[2])
            sheets.append(Sheet(name, node.name, "maps", *counts, draw))

    trace(model, pixels, keep)
    return sheets


def _draw_maps(layer: str, maps: np.ndarray, channels: np.ndarray) -> np.ndarray:
    shares = maps / np.maximum(np.abs(maps).max(axis=(0, 1)), np.finfo(maps.dtype).tiny)
    tiles = coloured(0.5 + shares / 2, SIGNED) if maps.min() < 0 else coloured(shares, GLOW)
    return contact_sheet(list(np.moveaxis(tiles, 2, 0)), [f"{layer} #{n + 1}" for n in channels])


def _highest(scores: np.ndarray, count: int) -> np.ndarray:
    """The indices of the highest scores, in their own order."""
    return np.sort(np.argsort(-scores, kind="stable")[:count])
