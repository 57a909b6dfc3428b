"""A network layer by layer, as a table or a JSON record."""

from typing import Any

from cnn_cli.geometry import Pair, Window, format_shape, side
from cnn_cli.graph.graph import Graph, Node
from cnn_cli.graph.ops.linear import Conv
from cnn_cli.graph.ops.pooling import Pool

_HEADINGS = "layer", "window", "output", "parameters", "multiply-adds", "field", "memory"
_TEXT_COLUMNS = 3
_FLOAT32_BYTES = 4


def record(network: Graph) -> dict[str, Any]:
    layers = [
        {
            "name": node.name,
            "output": node.output.dimensions,
            "params": node.params,
            "macs": node.macs,
            "receptive_field": _one_if_square(node.output.field) or None,
        }
        for node in network.nodes
    ]
    totals = {"output": network.output.dimensions, "params": network.params, "macs": network.macs}
    return {**totals, "layers": layers}


def table(network: Graph) -> list[str]:
    """Plain aligned text: importing Rich would take longer than the rest of the command."""
    source = network.input
    values = source.shape.size + network.activations
    rows = [
        _HEADINGS,
        ("input", "", format_shape(source.dimensions), "", "", "", _memory(source.shape.size)),
        *map(_row, network.nodes),
        ("total", "", "", f"{network.params:,}", f"{network.macs:,}", "", _memory(values)),
    ]
    widths = [max(map(len, column)) for column in zip(*rows, strict=True)]
    return [
        "  ".join(
            cell.ljust(width) if column < _TEXT_COLUMNS else cell.rjust(width)
            for column, (cell, width) in enumerate(zip(row, widths, strict=True))
        )
        for row in rows
    ]


def working(network: Graph) -> list[str]:
    """The formula for each layer that slides a window."""
    from cnn_cli.views.formulas import formula, unread

    lines = []
    for node in network.nodes:
        if window := _window(node):
            extent = node.input.shape.extent
            lines.append(f"{node.name} on {format_shape(node.input.dimensions)}")
            lines += [f"  {line}" for line in formula(window, extent) + unread(window, extent)]
    return lines


def _row(node: Node) -> tuple[str, ...]:
    y, window = node.output, _window(node)
    stride = f"/{side(window.stride)}" if window and window.stride != (1, 1) else ""
    return (
        node.name,
        format_shape(window.size) + stride if window else "",
        format_shape(y.dimensions),
        f"{node.params:,}",
        f"{node.macs:,}",
        side(y.field) if any(y.field) else "",
        _memory(y.shape.size),
    )


def _window(node: Node) -> Window | None:
    return node.window if isinstance(node.op, Conv | Pool) else None


def _one_if_square(sides: Pair) -> int | Pair:
    return sides[0] if sides[0] == sides[1] else sides


def _memory(values: int) -> str:
    size = values * _FLOAT32_BYTES
    for unit, power in ("GB", 9), ("MB", 6), ("kB", 3):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}"
    return f"{size} B"
