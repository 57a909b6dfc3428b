"""A model's layers and weights, fitted to other classes or another input size."""

from cnn_cli.errors import UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.models.model import Model
from cnn_cli.nn.layers import Dense, Dropout
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape
from cnn_cli.runtime.weights import Weights

_DROPOUT = 0.4
"""Before a new head. Without it, fine-tuning on few pictures does worse than the head alone."""


def inherit_network(start: Model, shape: Shape, labels: tuple[str, ...]) -> Network:
    """It ends in a dense layer, the head, unless the model has these very classes without one."""
    layers = start.network.layers
    if isinstance(layers[-1], Dense):
        layers = (*layers[:-1], Dense())
    elif start.labels != labels:
        layers = (*layers, Dense())
    has_new_head = set(start.labels) != set(labels)
    if has_new_head and not any(isinstance(layer, Dropout) for layer in layers):
        layers = (*layers[:-1], Dropout(_DROPOUT), Dense())
    network = Network(layers, shape, len(labels))
    head = network.placed[-1].parameters if has_new_head else ()
    for name, needed, _ in set(network.parameters).difference(head):
        if name in start.weights and start.weights[name].shape != needed:
            raise UsageError(
                f"its dense layers fit only {format_shape(start.network.input.shape.extent)} pictures",
                "Leave out --size.",
            )
    return network


def inherit_weights(start: Model, network: Network, labels: tuple[str, ...]) -> Weights:
    """All but those of a new head. A head that is kept has its rows matched to classes by name."""
    weights = dict(start.weights)
    if isinstance(start.network.layers[-1], Dense):
        head = {it.name: weights.pop(it.name) for it in network.placed[-1].parameters}
        if set(start.labels) == set(labels):
            rows = [start.labels.index(label) for label in labels]
            weights |= {name: array[rows] for name, array in head.items()}
    return weights
