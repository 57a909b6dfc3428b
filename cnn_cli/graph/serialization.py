"""A graph as plain values, ready for JSON."""

import re
from dataclasses import asdict
from typing import Any

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops import OPS
from cnn_cli.graph.ops.settings import check_settings
from cnn_cli.graph.tensors import Shape, Tensor

INPUT = "input"
MAX_NODES = 50_000
MAX_EDGES = 1_000_000


def to_records(graph: Graph) -> list[dict[str, Any]]:
    """Every setting is written out, so that a later change of default cannot change a model."""
    names = {graph.input: INPUT} | {node.output: node.name for node in graph.nodes}
    return [
        {
            "name": node.name,
            "op": node.op.kind,
            "inputs": [names[x] for x in node.inputs],
            "settings": asdict(node.op),
        }
        for node in graph.nodes
    ]


def from_records(records: list[dict[str, Any]], input_shape: list[int]) -> Graph:
    """Records that make no sense raise one of Python's own errors."""
    if len(records) > MAX_NODES or sum(len(it["inputs"]) for it in records) > MAX_EDGES:
        raise CnnError(f"it has more than {MAX_NODES:,} layers, or {MAX_EDGES:,} links among them")
    if not all(type(side) is int and side > 0 for side in input_shape):
        raise ValueError("its input size is impossible")
    graph = Graph(Tensor(Shape(*input_shape)))
    tensors = {INPUT: graph.input}
    for record in records:
        # Names end up in file names and on terminals.
        if not re.fullmatch(r"[a-z][a-z0-9_]{0,40}[0-9]", name := record["name"]):
            raise ValueError("a layer's name is impossible")
        if record["op"] not in OPS:
            raise CnnError(f"{name} is a kind of layer that this cnn lacks", "Upgrade cnn.")
        settings = record["settings"].items()
        op = OPS[record["op"]](
            **{key: tuple(it) if type(it) is list else it for key, it in settings}
        )
        try:
            check_settings(op)
            tensors[name] = graph.add(op, *(tensors[x] for x in record["inputs"]), name=name)
        except CnnError as error:
            raise ValueError(error.message) from error
    if not graph.nodes or not all(graph.readers[node.output] for node in graph.nodes[:-1]):
        raise ValueError("its layers do not all lead to one output")
    return graph
