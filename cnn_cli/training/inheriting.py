"""A model's layers and weights, fitted to other classes or another input size."""

from cnn_cli.errors import UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Dense
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.models.model import Model
from cnn_cli.models.resizing import weights_for
from cnn_cli.runtime.weights import Weights

_DROPOUT = 0.4
"""Before a new head. Without it, fine-tuning on few pictures does worse than the head alone."""


def inherit_network(start: Model, shape: Shape, labels: tuple[str, ...]) -> Graph:
    """It ends in a dense layer, the head, unless the model has these very classes without one."""
    last, has_new_head = start.network.nodes[-1], set(start.labels) != set(labels)
    had_head = isinstance(last.op, Dense)
    network = start.network.rebuilt({last: None} if had_head else {}, Tensor(shape))
    if has_new_head and not any(isinstance(node.op, Dropout) for node in network.nodes):
        network.add(Dropout(_DROPOUT), network.output)
    if had_head or start.labels != labels:
        network.add(Dense(len(labels)), network.output, name=last.name if had_head else "")
    head = network.nodes[-1].parameters if has_new_head else ()
    for name, needed, role in set(network.parameters).difference(head):
        if role != "table" and name in start.weights and start.weights[name].shape != needed:
            raise UsageError(
                f"its dense layers fit only {format_shape(start.network.input.shape.extent)} "
                "pictures",
                "Leave out --size.",
            )
    return network


def inherit_weights(start: Model, network: Graph, labels: tuple[str, ...]) -> Weights:
    """All but those of a new head. A head that is kept has its rows matched to classes by name."""
    weights = weights_for(start, network)
    if isinstance(start.network.nodes[-1].op, Dense):
        head = {it.name: weights.pop(it.name) for it in network.nodes[-1].parameters}
        if set(start.labels) == set(labels):
            rows = [start.labels.index(label) for label in labels]
            weights |= {name: array[rows] for name, array in head.items()}
    return weights
