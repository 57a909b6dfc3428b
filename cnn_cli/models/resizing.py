"""A model's weights for pictures of another size. Only a table of positions depends on it."""

import numpy as np

from cnn_cli.errors import UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.attention import Tokens
from cnn_cli.models.model import Model

_CUBIC = -0.75
"""The parameter of PyTorch's bicubic interpolation, with which vision transformers are trained."""


def weights_for(model: Model, network: Graph) -> dict[str, np.ndarray]:
    """`network` has the model's layers, and may have another input size."""
    weights, earlier = dict(model.weights), {it.name: it for it in model.network.nodes}
    for node in network.nodes:
        if not isinstance(node.op, Tokens) or network.input.shape == model.network.input.shape:
            continue
        old, new, patch = earlier[node.name].input.shape, node.input.shape, node.input.jump
        if np.remainder(network.input.shape.extent, patch).any():
            raise UsageError(
                f"the model's {format_shape(patch)} patches do not divide "
                f"{format_shape(network.input.shape.extent)}",
                f"Try --size {format_shape(np.multiply(new.extent, patch).tolist())}.",
            )
        table = weights[name := node.parameters[1].name]
        rows, columns = _bicubic(old.height, new.height), _bicubic(old.width, new.width)
        grid = np.einsum("yh,hwc,xw->yxc", rows, table[1:].reshape(old), columns, optimize=True)
        weights[name] = np.concatenate([table[:1], grid.reshape(new.pixels, -1)], dtype=np.float32)
    return weights


def _bicubic(old: int, new: int) -> np.ndarray:
    """The weight of each old place in each new one. The edges are repeated."""
    centres = (np.arange(new)[:, None] + 0.5) * old / new - 0.5
    taps = np.floor(centres).astype(int) + np.arange(-1, 3)
    distance = np.abs(centres - taps)
    near = ((_CUBIC + 2) * distance - _CUBIC - 3) * distance**2 + 1
    far = _CUBIC * (((distance - 5) * distance + 8) * distance - 4)
    matrix = np.zeros((new, old))
    places = np.arange(new)[:, None], taps.clip(0, old - 1)
    np.add.at(matrix, places, np.where(distance <= 1, near, far))
    return matrix
