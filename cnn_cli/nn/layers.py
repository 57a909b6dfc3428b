"""The layers of --arch, and the graph that they make. Most are simply ops; blocks hold others."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import ClassVar

from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops import OPS, Op
from cnn_cli.graph.ops.branches import Add, Concat, Multiply
from cnn_cli.graph.ops.linear import Dense
from cnn_cli.graph.tensors import Shape, Tensor


class Block:
    """Branches that start from one input, and the op that joins them."""

    kind: ClassVar[str]
    join: ClassVar[Op]
    example: ClassVar[str]

    @property
    def branches(self) -> Sequence["Layers"]:
        """An empty branch is the input itself."""
        raise NotImplementedError


Layer = Op | Block
Layers = tuple[Layer, ...]


@dataclass(frozen=True)
class Residual(Block):
    body: Layers
    skip: Layers = ()

    kind, join, example = "res", Add(), "res(conv(32,3,pad=same), relu)"

    @property
    def branches(self) -> Sequence[Layers]:
        return self.body, self.skip


@dataclass(frozen=True)
class Concatenation(Block):
    parts: tuple[Layers, ...]

    kind, join, example = "concat", Concat(), "concat([], [conv(32,3,pad=same), relu])"

    @property
    def branches(self) -> Sequence[Layers]:
        return self.parts


@dataclass(frozen=True)
class Gate(Block):
    body: Layers

    kind, join, example = "gate", Multiply(), "gate(gap, conv(8,1), relu, conv(32,1), sigmoid)"

    @property
    def branches(self) -> Sequence[Layers]:
        return (), self.body


LAYERS: dict[str, type[Layer]] = {kind: op for kind, op in OPS.items() if op.input_count == 1}
LAYERS |= {block.kind: block for block in Block.__subclasses__()}


def build(layers: Sequence[Layer], shape: Shape, outputs: int) -> Graph:
    """`outputs` is the size of a bare dense. Raises, naming the layer, if one does not fit."""
    graph = Graph(Tensor(shape))

    def chain(layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            if isinstance(layer, Block):
                # A block is numbered before those inside it, though its node comes after them.
                name = graph.new_name(layer.kind)
                x = graph.add(layer.join, *[chain(it, x) for it in layer.branches], name=name)
            else:
                x = graph.add(Dense(outputs) if layer == Dense() else layer, x)
        return x

    chain(layers, graph.input)
    return graph
