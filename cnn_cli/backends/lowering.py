"""The walk over a graph that both tuned back ends make, each with its own rules for the ops."""

from collections.abc import Callable, Mapping
from typing import Any, NamedTuple, TypeVar

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops.resampling import Mixture
from cnn_cli.graph.passes.gradients import differentiate
from cnn_cli.graph.tensors import Tensor

Entry = TypeVar("Entry")
Work = TypeVar("Work")
Buffer = Any


class Operands(NamedTuple):
    """A node's inputs and output, then their gradients, which are None if they are not needed."""

    xs: tuple[Buffer, ...]
    y: Buffer
    dxs: tuple[Buffer, ...]
    dy: Buffer


def dispatch(table: Mapping[Any, Entry], op: object) -> Entry:
    """A back end's entry for this very type of op or loss. A subclass does not inherit one."""
    if type(op) not in table:
        raise CnnError(f"this back end has no kernel for {op}")
    return table[type(op)]


def lower_graph(
    graph: Graph,
    training: bool,
    buffer_of: Callable[[Tensor], Buffer],
    rules: Mapping[type, Callable[[Node, Operands], tuple[list[Work], list[Work]]]],
) -> tuple[list[Work], list[Work], Buffer]:
    """The forward work, the backward work, and the buffer for the gradient that starts it.

    A rule gives a node's forward and backward work. The second is dropped if there is no `dy`.
    """

    def lower(node: Node) -> tuple[list[Work], list[Work]]:
        step = steps.get(node)
        dy, dxs = (step.dy, step.dxs) if step else (None, [None] * len(node.inputs))
        xs, gradients = (tuple(it and buffer_of(it) for it in each) for each in (node.inputs, dxs))
        operands = Operands(xs, buffer_of(node.output), gradients, dy and buffer_of(dy))
        return dispatch(rules, node.op)(node, operands)

    steps = {step.node: step for step in differentiate(graph).steps} if training else {}
    lowered = {node: lower(node) for node in graph.nodes}
    forward, backward = [it for work, _ in lowered.values() for it in work], []
    for node, step in steps.items():
        backward += lowered[node][1] + [it for each in step.sums for it in lower(each)[0]]
    return forward, backward, buffer_of(steps[graph.nodes[-1]].dy) if training else None


def mixture_table(mixture: Mixture) -> tuple[np.ndarray, np.ndarray]:
    """Places and their weights, a row for each output. Short rows end in place -1, of weight 0."""
    shape = len(mixture), max(map(len, mixture))
    places, weights = np.full(shape, -1), np.zeros(shape)
    for row, each in enumerate(mixture):
        places[row, : len(each)], weights[row, : len(each)] = list(each), list(each.values())
    return places, weights
