"""The backward pass: which gradients are needed, in what order, and where they add up."""

from dataclasses import replace
from typing import NamedTuple

from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops.branches import Add
from cnn_cli.graph.tensors import Tensor


class BackwardStep(NamedTuple):
    """Takes the gradient `dy` back through `node`, and then runs `sums`."""

    node: Node
    dy: Tensor
    dxs: tuple[Tensor | None, ...]
    """One for each input; None where it is not needed. It is `dy` itself if the op passes it on."""
    sums: tuple[Node[Add], ...]
    """They add each dx to what the input's other readers have already sent back."""


class BackwardPass(NamedTuple):
    steps: list[BackwardStep]
    gradients: dict[Tensor, Tensor]
    """The whole gradient of each tensor that needs one."""


def differentiate(graph: Graph, of_input: bool = False) -> BackwardPass:
    """A gradient is needed if a parameter affects the tensor, or if the input's is asked for."""
    needed = {graph.input} if of_input else set()
    for node in graph.nodes:
        if node.params or needed.intersection(node.inputs):
            needed.add(node.output)
    steps, gradients = [], {graph.output: replace(graph.output)}
    for node in (node for node in reversed(graph.nodes) if node.output in needed):
        dy, sums = gradients[node.output], []
        dxs = [
            None if x not in needed else dy if node.op.passes_gradient else replace(x)
            for x in node.inputs
        ]
        for x, dx in zip(node.inputs, dxs, strict=True):
            if dx and x in gradients:
                sums.append(Node(f"{node.name}.sum", Add(), (dx, gradients[x]), dx := replace(x)))
            if dx:
                gradients[x] = dx
        steps.append(BackwardStep(node, dy, tuple(dxs), tuple(sums)))
    return BackwardPass(steps, gradients)
