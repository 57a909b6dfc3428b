"""When each buffer is in use, and a layout in which those that never meet share memory."""

from collections.abc import Mapping
from typing import Any, NamedTuple, TypeVar

from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Tensor

Key = TypeVar("Key")


class Lifetime(NamedTuple):
    """The first and last times of use, of any type that can be ordered."""

    first: Any
    last: Any


def lifetimes(graph: Graph) -> dict[Tensor, Lifetime]:
    """In a forward pass, where node `n` runs at time `n`. The output outlasts every node."""
    times = {node: time for time, node in enumerate(graph.nodes)}
    born = {graph.input: -1} | {node.output: time for node, time in times.items()}
    return {
        tensor: Lifetime(born[tensor], times[readers[-1]] if readers else len(times))
        for tensor, readers in graph.readers.items()
    }


def lay_out(buffers: Mapping[Key, tuple[int, Lifetime]]) -> tuple[dict[Key, int], int]:
    """Where each buffer of a given size starts, and the size of all.

    Each in turn takes the lowest place that is free throughout its lifetime.
    """
    starts: dict[Key, int] = {}
    taken: list[tuple[int, int, Lifetime]] = []
    for key, (size, life) in buffers.items():
        start = 0
        for low, high, other in sorted(taken):
            if other.first <= life.last and life.first <= other.last and low < start + size:
                start = max(start, high)
        taken.append((start, start + size, life))
        starts[key] = start
    return starts, max((high for _, high, _ in taken), default=0)
