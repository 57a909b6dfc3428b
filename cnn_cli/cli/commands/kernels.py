"""cnn kernels: the named kernels, and any kernel's weights."""

import sys
from typing import Annotated

from cnn_cli.cli.matrix_command import MatrixCommand
from cnn_cli.filtering.settings import Layout, Seed
from cnn_cli.options.common import Json
from cnn_cli.options.declaration import Option
from cnn_cli.views.terminal import notice, print_json

COMMAND_CLASS = MatrixCommand


def kernels(
    name: Annotated[
        str | None, Option("Anything that --kernel takes.", "NAME", positional=True)
    ] = None,
    layout: Layout = "oihw",
    seed: Seed = 0,
    as_json: Json = False,
) -> None:
    """List the named kernels, or print one's weights.

    \b
      cnn kernels
      cnn kernels sharpen
      cnn kernels gaussian:0.5 > mine.txt    # edit it, then use -k mine.txt
      cnn kernels model.safetensors:conv1
    """
    if name is None:
        _list(as_json)
    else:
        _show(name, layout, seed, as_json)


def _list(as_json: bool) -> None:
    from cnn_cli.filtering.kernels.named import NAMED, usage

    for name, entry in NAMED.items():
        defaults = [default for _, default in entry.parameters]
        if as_json:
            record = {"name": name, "usage": usage(name), "defaults": defaults}
            print_json({**record, "summary": entry.summary})
        else:
            bare = ":".join([name, *(f"{default:g}" for default in defaults)])
            print(f"{usage(name):<24}{entry.summary}{f' (default {bare})' * bool(defaults)}")


def _show(spec: str, layout: str, seed: int, as_json: bool) -> None:
    from cnn_cli.filtering.kernels.parsing import parse_kernel

    kernel = parse_kernel(spec, layout, seed)
    if kernel.note:
        notice(kernel.note)
    if as_json:
        shaped = {"plain": kernel.weights[0, 0], "magnitude": kernel.weights[:, 0]}
        weights = shaped.get(kernel.kind, kernel.weights)
        record = {"name": kernel.name, "kind": kernel.kind, "weights": weights.tolist()}
        print_json({**record, "bias": kernel.bias})
        return
    if any(kernel.bias):
        notice("It also has a bias, which --json shows.")
    part = "filter" if kernel.kind == "layer" else "magnitude's part"
    for number, channels in enumerate(kernel.weights, 1):
        for channel, weights in enumerate(channels, 1):
            if kernel.kind != "plain":
                # Without this heading, a file of these rows would be read back as one tall grid.
                index = (number - 1) * len(channels) + channel
                print(f"# channel {index}: {part} {number} of {len(kernel.weights)}")
            print(*_grid(weights.tolist()), sep="\n")


def _grid(rows: list[list[float]]) -> list[str]:
    """Numbers have nine digits, or fewer if that keeps each row on one line of a terminal."""
    from shutil import get_terminal_size

    from cnn_cli.io.matrices.text import aligned, format_number

    lines = aligned([list(map(format_number, row)) for row in rows])
    columns = get_terminal_size().columns
    if sys.stdout.isatty() and len(rows[0]) < columns < len(lines[0]):
        for places in (6, 5, 4):
            rounded = aligned([[f"{value:z.{places}f}" for value in row] for row in rows])
            if len(rounded[0]) <= columns:
                return [f"# to {places} places; a file or pipe gets every digit", *rounded]
    return lines
