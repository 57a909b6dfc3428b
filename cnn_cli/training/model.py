"""The model step of a run: the network, and the weights that it starts with."""

import math

import numpy as np

from cnn_cli.data.datasets import Dataset, Listing
from cnn_cli.data.loading import native_shape
from cnn_cli.errors import CnnError
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.auto import is_small_grey
from cnn_cli.nn.layers import build
from cnn_cli.runtime.weights import Weights, initial_weights
from cnn_cli.training.recipes import OUR_ARCHS, Overrides, choose_layers
from cnn_cli.training.starting_model import Start, inherit_network, inherit_weights

_OUR_SIDE, _USUAL_SIDE = 96, 224
"""Larger picture files are shrunk to this square's area: for our network, and for any other."""


def choose_network(
    arch: str,
    size: Pair | None,
    overrides: Overrides,
    found: Dataset | Listing,
    start: Start | None,
    pads_odd_sides: bool = True,
) -> Graph:
    if start:
        own = start.model.network.input.shape
        shape = Shape(*(size or own.extent), own.channels)
        network = inherit_network(start, shape, found.labels)
    else:
        shape = Shape(*(size or _default_extent(arch, found)), native_shape(found).channels)
        layers = choose_layers(arch, overrides, shape, len(found.train.targets), pads_odd_sides)
        network = build(layers, shape, len(found.labels))
    if network.output.shape != found.task.output_shape(shape):
        raise CnnError(
            f"the network gives {format_shape(network.output.dimensions)} values, "
            f"and {found.name} has {len(found.labels)} classes",
            "End --arch with a bare 'dense'.",
        )
    return network


def _default_extent(arch: str, found: Dataset | Listing) -> Pair:
    native, side = native_shape(found), _OUR_SIDE if arch in OUR_ARCHS else _USUAL_SIDE
    shrink = min(side / math.sqrt(native.pixels), 1) if isinstance(found, Listing) else 1
    return max(round(native.height * shrink), 1), max(round(native.width * shrink), 1)


def choose_weights(
    arch: str, network: Graph, seed: int, start: Start | None, labels: tuple[str, ...]
) -> Weights:
    weights = initial_weights(network, np.random.default_rng([seed, 0]))
    if start:
        return weights | inherit_weights(start, network, labels)
    has_skips = any(len(node.inputs) > 1 for node in network.nodes)
    if arch in OUR_ARCHS and not (has_skips or is_small_grey(network.input.shape)):
        # A deep network without skips learns much sooner if each layer starts near the identity.
        for filters in [it for it in weights.values() if it.ndim == 4][1:]:
            passed = np.arange(min(filters.shape[:2]))
            filters[passed] *= 0.3
            filters[passed, passed, 1, 1] += 1
    return weights
