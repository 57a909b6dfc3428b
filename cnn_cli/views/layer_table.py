"""A network layer by layer, as a table or a JSON record."""

from typing import Any

from cnn_cli.geometry import Pair, Window, format_shape, side
from cnn_cli.nn.network import Network, Placed
from cnn_cli.nn.ops import Convolve, Pool

_HEADINGS = "layer", "window", "output", "parameters", "multiply-adds", "field", "memory"
_TEXT_COLUMNS = 3
_FLOAT32_BYTES = 4


def record(network: Network) -> dict[str, Any]:
    layers = [
        {
            "name": placed.name,
            "output": placed.op.y.dimensions,
            "params": placed.params,
            "macs": placed.macs,
            "receptive_field": _one_if_square(placed.op.y.field),
        }
        for placed in network.placed
    ]
    totals = {"output": network.output.dimensions, "params": network.params, "macs": network.macs}
    return {**totals, "layers": layers}


def table(network: Network) -> list[str]:
    """Plain aligned text: importing Rich would take longer than the rest of the command."""
    source = network.input
    values = source.shape.size + sum(placed.op.y.shape.size for placed in network.placed)
    rows = [
        _HEADINGS,
        ("input", "", format_shape(source.dimensions), "", "", "", _memory(source.shape.size)),
        *map(_row, network.placed),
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


def working(network: Network) -> list[str]:
    """The formula for each layer that slides a window."""
    from cnn_cli.views.formulas import formula, unread

    lines = []
    for placed in network.placed:
        if window := _window(placed):
            extent = placed.op.x.shape.extent
            lines.append(f"{placed.name} on {format_shape(placed.op.x.dimensions)}")
            lines += [f"  {line}" for line in formula(window, extent) + unread(window, extent)]
    return lines


def _row(placed: Placed) -> tuple[str, ...]:
    y, window = placed.op.y, _window(placed)
    stride = f"/{side(window.stride)}" if window and window.stride != (1, 1) else ""
    return (
        placed.name,
        format_shape(window.size) + stride if window else "",
        format_shape(y.dimensions),
        f"{placed.params:,}",
        f"{placed.macs:,}",
        side(y.field),
        _memory(y.shape.size),
    )


def _window(placed: Placed) -> Window | None:
    if isinstance(placed.op, Convolve | Pool) and placed.layer.kind not in ("dense", "gap"):
        return placed.op.window
    return None


def _one_if_square(sides: Pair) -> int | Pair:
    return sides[0] if sides[0] == sides[1] else sides


def _memory(values: int) -> str:
    size = values * _FLOAT32_BYTES
    for unit, power in ("GB", 9), ("MB", 6), ("kB", 3):
        if size >= 10**power:
            return f"{size / 10**power:,.1f} {unit}"
    return f"{size} B"
