"""A network's weights: their first values, and their flat form on a back end."""

import math

import numpy as np

from cnn_cli.backends.devices import Array, to_host
from cnn_cli.backends.plan import Backend, Store
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.linear import ConvTranspose
from cnn_cli.graph.ops.normalization import Scale

Weights = dict[str, np.ndarray]

_TABLE_LIMIT = 0.02 * math.sqrt(3)
"""A deviation of 0.02, as is usual for a transformer's tokens and positions."""
_ALIGNMENT = 16
"""Each parameter starts on a whole vector, so the update has no remainder to handle."""


def initial_weights(network: Graph, rng: np.random.Generator) -> Weights:
    """Uniform weights with a variance of 1 / fan-in (LeCun's), zero biases, and unit gains."""
    weights = {}
    for node in network.nodes:
        for name, shape, role in node.parameters:
            if role in ("weight", "table"):
                fan_in = math.prod(shape[1:])
                if isinstance(node.op, ConvTranspose):
                    fan_in = max(shape[0] * node.window.taps // math.prod(node.window.stride), 1)
                limit = math.sqrt(3 / fan_in) if role == "weight" else _TABLE_LIMIT
                weights[name] = (2 * rng.random(shape, np.float32) - 1) * np.float32(limit)
            else:
                value = node.op.init if isinstance(node.op, Scale) else role in ("gain", "variance")
                weights[name] = np.full(shape, value, np.float32)
    return weights


def to_store(network: Graph, weights: Weights, backend: Backend) -> Store:
    offsets, ends, size = {}, [], 0
    for roles in (("weight",), ("bias", "gain", "table"), ("mean", "variance")):
        for parameter in network.parameters:
            if parameter.role in roles:
                offsets[parameter.name] = size
                size += -(-parameter.size // _ALIGNMENT) * _ALIGNMENT
        ends.append(size)
    values = np.zeros(size, backend.dtype)
    for name, start in offsets.items():
        values[start : start + weights[name].size] = weights[name].ravel()
    return Store(backend.xp.asarray(values), offsets, decayed=ends[0], trained=ends[1])


def from_store(network: Graph, store: Store) -> Weights:
    values = to_host(store.values)
    return {
        parameter.name: store.view(parameter, values).reshape(parameter.shape).astype(np.float32)
        for parameter in network.parameters
    }


def layer_norms(network: Graph, store: Store, flat: Array) -> dict[str, float]:
    """The length of each layer's part of `flat`, which is laid out as the trained values are."""
    values = to_host(flat)
    return {
        node.name: math.hypot(
            *(_length(store.view(it, values)) for it in node.parameters if it.trained)
        )
        for node in network.nodes
        if node.params
    }


def _length(values: np.ndarray) -> float:
    # np.linalg.norm would wake BLAS's threads, which then spin beside the kernels'.
    return math.sqrt(np.einsum("i,i", values, values, dtype=np.float64))
