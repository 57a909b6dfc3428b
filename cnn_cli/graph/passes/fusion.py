"""Rewrites a graph into fewer passes over memory, for the tuned back ends."""

from collections.abc import Sequence
from dataclasses import dataclass, replace

from cnn_cli.geometry import Pair, Window
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops import Op
from cnn_cli.graph.ops.activations import Activation
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Dense, Flatten
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.graph.ops.pooling import MaxPool
from cnn_cli.graph.tensors import Parameter, Tensor


@dataclass(frozen=True)
class NormActivatePool(Op):
    """Those three ops in one pass; each is optional. No model holds it."""

    norm: BatchNorm | None = None
    activation: Activation | None = None
    pool: MaxPool | None = None

    def window(self, extent: Pair) -> Window:
        return (self.pool or MaxPool(1)).window(extent)

    def output(self, *inputs: Tensor) -> Tensor:
        return (self.pool or Op()).output(*inputs)

    def parameters(self, x: Tensor) -> Sequence[Parameter]:
        return (self.norm or Op()).parameters(x)

    def then(self, op: Op) -> "NormActivatePool | None":
        """With `op` after it, if that can be done in the same pass."""
        if isinstance(op, BatchNorm) and self == NormActivatePool():
            return replace(self, norm=op)
        if isinstance(op, Activation) and not self.activation:
            return replace(self, activation=op)
        # The kernels pool before they activate, which leaves a quarter of the values to activate.
        if isinstance(op, MaxPool) and not self.pool:
            return (
                replace(self, pool=op) if not self.activation or self.activation.monotonic else None
            )
        return None


def fuse(graph: Graph, training: bool) -> Graph:
    """An equivalent graph of primitives, with the same parameters.

    Every batch norm, activation and max pool in it is part of a NormActivatePool.
    """
    graph, ops = graph.expanded(), dict[Node, Op | None]()
    for node in graph.nodes:
        is_idle = isinstance(node.op, Dropout) and not training
        if is_idle or (isinstance(node.op, Flatten) and _leads_to_dense(graph, node)):
            ops[node] = None
    graph, ops = graph.rebuilt(ops), {}
    for node in graph.nodes:
        if node not in ops and (fused := NormActivatePool().then(node.op)):
            reader = graph.sole_reader(node.output)
            while reader and (longer := fused.then(reader.op)):
                fused, ops[reader], reader = longer, None, graph.sole_reader(reader.output)
            ops[node] = fused
    return graph.rebuilt(ops)


def is_normed(fused: Graph, node: Node) -> bool:
    """Whether only a batch norm reads the node's output. In training, that cancels any bias."""
    reader = fused.sole_reader(node.output)
    return bool(reader and isinstance(reader.op, NormActivatePool) and reader.op.norm)


def _leads_to_dense(graph: Graph, flatten: Node) -> bool:
    """A dense layer can read the map itself, if only elementwise ops lie in between."""
    reader = graph.sole_reader(flatten.output)
    while reader and isinstance(reader.op, Activation | Dropout | Flatten):
        reader = graph.sole_reader(reader.output)
    return bool(reader and isinstance(reader.op, Dense))
