"""Nodes, and the graph that they form."""

from collections import Counter
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, replace
from functools import cached_property
from typing import Generic, TypeVar

from cnn_cli.errors import CnnError
from cnn_cli.geometry import Window
from cnn_cli.graph.ops import Op
from cnn_cli.graph.tensors import Parameter, Tensor

AnyOp = TypeVar("AnyOp", bound=Op, covariant=True)


@dataclass(frozen=True, eq=False)
class Node(Generic[AnyOp]):
    """An op applied to particular tensors. Users know it as a layer."""

    name: str
    op: AnyOp
    inputs: tuple[Tensor, ...]
    output: Tensor
    parameters: tuple[Parameter, ...] = ()
    number: int = 0
    """Its place in the graph that it was first added to. Passes keep it."""
    parts: tuple["Node", ...] = ()
    """What a back end runs in its place, if its op is a chain of others."""

    @property
    def input(self) -> Tensor:
        return self.inputs[0]

    @cached_property
    def window(self) -> Window:
        return self.op.window(self.input.shape.extent)

    @property
    def params(self) -> int:
        """How many numbers training adjusts."""
        return sum(parameter.size for parameter in self.parameters if parameter.trained)

    @property
    def macs(self) -> int:
        if self.parts:
            return sum(part.macs for part in self.parts)
        return self.op.macs(self.input, self.output)


class Graph:
    """Nodes in running order. Any number of nodes may read a tensor; the last gives the output."""

    def __init__(self, input: Tensor, nodes: Iterable[Node] = ()) -> None:
        self.input = self.output = input
        self.nodes: list[Node] = []
        self.readers: dict[Tensor, list[Node]] = {input: []}
        """A node that reads a tensor twice is listed twice."""
        self._named: set[str] = set()
        self._counts: Counter[str] = Counter()
        for node in nodes:
            self._append(node)

    def new_name(self, prefix: str) -> str:
        """conv1, then conv2, and so on."""
        while True:
            self._counts[prefix] += 1
            if (name := f"{prefix}{self._counts[prefix]}") not in self._named:
                return name

    def new_node(self, op: Op, inputs: Sequence[Tensor], name: str = "") -> Node:
        """Raises, naming the node, if the op does not fit its inputs."""
        name, x = name or self.new_name(op.layer_name), inputs[0]
        if op.input_count not in (None, len(inputs)):
            raise ValueError(f"{name} has the wrong number of inputs")
        try:
            return _applied(name, op, tuple(inputs), len(self.nodes))
        except CnnError as error:
            raise CnnError(f"{name} gets {x}: {error.message}", error.hint) from None

    def add(self, op: Op, *inputs: Tensor, name: str = "") -> Tensor:
        """Append a node, and give its output."""
        return self._append(self.new_node(op, inputs, name))

    def _append(self, node: Node) -> Tensor:
        if node.name in self._named:
            raise ValueError(f"two layers are named {node.name}")
        self._named.add(node.name)
        self.nodes.append(node)
        for tensor in node.inputs:
            self.readers[tensor].append(node)
        self.output, self.readers[node.output] = node.output, []
        return node.output

    def rebuilt(self, ops: Mapping[Node, Op | None], input: Tensor | None = None) -> "Graph":
        """A copy with other `ops` in some nodes, or another input. None takes a node out."""
        graph = Graph(input or self.input)
        copies = {self.input: graph.input}
        for node in self.nodes:
            inputs = [copies[tensor] for tensor in node.inputs]
            if op := ops.get(node, node.op):
                copy = replace(graph.new_node(op, inputs, node.name), number=node.number)
                copies[node.output] = graph._append(copy)
            else:
                copies[node.output] = inputs[0]
        return graph

    def expanded(self) -> "Graph":
        """The same tensors, with each node that has parts replaced by them."""
        return Graph(self.input, (part for node in self.nodes for part in node.parts or [node]))

    def sole_reader(self, tensor: Tensor) -> Node | None:
        return readers[0] if len(readers := self.readers[tensor]) == 1 else None

    def cuts(self) -> list[Tensor]:
        """The tensors that no branch goes around, in order from the input to the output."""
        cuts, needed = [self.input], {self.input}
        for node in self.nodes:
            needed -= {tensor for tensor in node.inputs if self.readers[tensor][-1] is node}
            if not needed:
                cuts.append(node.output)
            needed.add(node.output)
        return cuts

    def split(self, cut: Tensor) -> tuple["Graph", "Graph"]:
        """The nodes that lead to one of the `cuts`, and those that follow it."""
        count = [self.input, *(node.output for node in self.nodes)].index(cut)
        return Graph(self.input, self.nodes[:count]), Graph(cut, self.nodes[count:])

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for node in self.nodes for parameter in node.parameters]

    @property
    def params(self) -> int:
        return sum(node.params for node in self.nodes)

    @property
    def macs(self) -> int:
        return sum(node.macs for node in self.nodes)

    @property
    def activations(self) -> int:
        """How many values the nodes make of one image."""
        return sum(node.output.shape.size for node in self.nodes)


def _applied(name: str, op: Op, inputs: tuple[Tensor, ...], number: int) -> Node:
    parts: list[Node] = []
    for key, part in op.parts(inputs[0].shape).items():
        source = (parts[-1].output,) if parts else inputs
        parts.append(_applied(f"{name}.{key}" if key else name, part, source, number))
    if parts:
        parameters = tuple(it for part in parts for it in part.parameters)
        return Node(name, op, inputs, parts[-1].output, parameters, number, tuple(parts))
    output = op.output(*inputs)
    parameters = tuple(it._replace(name=f"{name}.{it.name}") for it in op.parameters(inputs[0]))
    return Node(name, op, inputs, output, parameters, number)
