"""cnn shape: the size and cost of a layer or a network."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Literal

import typer

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import MAX_SIZE, Pair, Window, channels_first_note, format_shape
from cnn_cli.nn.settings import LayerSettings, NetworkSettings, count_option
from cnn_cli.nn.sizing import ENDLESS, Setup, solve, substitute
from cnn_cli.options.common import MODEL_HELP, Json
from cnn_cli.options.declaration import Option
from cnn_cli.options.parsers import parse_input_size, parse_pair, parse_sizes
from cnn_cli.views.terminal import notice, on_terminal, print_json

if TYPE_CHECKING:
    from cnn_cli.graph.graph import Graph

_FIRST_FEW = 5
_INPUT = {"height", "width", "channels", "input_size"}


def shape(
    context: typer.Context,
    *,
    model: Annotated[str | None, Option(MODEL_HELP, "MODEL", positional=True)] = None,
    height: Annotated[int | None, count_option("Input height.", "--h --height")] = None,
    width: Annotated[int | None, count_option("Input width (--h).", "--w --width")] = None,
    channels: Annotated[int | None, count_option("Input channels (1).", "--c --channels")] = None,
    input_size: Annotated[
        str | None, Option("--h, --w and --c in one.", "HxWxC", "--input")
    ] = None,
    layer: LayerSettings,
    solve: Annotated[
        Literal["h", "f", "s", "p"] | None, Option("List the values that give --out.")
    ] = None,
    out: Annotated[str | None, Option("The output wanted.", "N|HxW", "--out --output")] = None,
    window: Annotated[
        Pair | None, Option("Cut the input into attention windows.", "N|HxW", parse=parse_pair)
    ] = None,
    network: NetworkSettings,
    explain: Annotated[bool, Option("Show the working.")] = False,
    as_json: Json = False,
) -> None:
    """Work out the output size and cost of a layer or a network.

    \b
      cnn shape --h 32 --f 5 --s 1 --p 1            # 30
      cnn shape --h 32 --c 1 --f 5 --p 1 --k 50     # 30x30x50
      cnn shape --h 32 --f 3 --out 32 --solve p     # 1
      cnn shape --h 56 --c 96 --window 7            # 64x49x96
      cnn shape --arch lenet5 --input 28x28x1       # a table
      cnn shape mobilenet_v2                        # the same, for a preset
      cnn shape model.safetensors                   # the same; ONNX files too

    Defaults are in brackets. Sizes are height first.
    """
    sizes = () if input_size is None else parse_sizes("--input", input_size, ("N", "HxW", "HxWxC"))
    if note := channels_first_note(sizes):
        notice(f"note: {note}")
    if model is not None:
        from cnn_cli.models.sources import is_preset, open_network, preset_network

        given = None if input_size is None else parse_input_size("--input", input_size)
        if is_preset(model):
            _allow_only(context, "a preset", {"model", "input_size", "classes"})
            return _show_network(preset_network(model, given, network.classes), explain, as_json)
        _check_is_model(model)
        _allow_only(context, "a model", {"model", "input_size"})
        return _show_network(open_network(model, given, "--input", notice), explain, as_json)
    if input_size is not None:
        if height or width or channels:
            raise UsageError("--input replaces --h, --w and --c", "Give one or the other.")
        height, width, channels = (*sizes, None, None)[:3]
    if height is None and solve != "h":
        hint = "--input 28x28x1" if network.arch else "--h" if width else "cnn shape --h 32 --f 5"
        raise UsageError("the input's size is missing", f"Try {hint}.")
    extent, channels = (height or 1, width or height or 1), channels or 1

    if network.arch is not None:
        _allow_only(context, "--arch", {*_INPUT, *network._fields})
        return _show_network(network.build(extent, channels), explain, as_json)
    if window is not None:
        _allow_only(context, "--window", {*_INPUT, "window"})
        return _show_windows(extent, channels, window, explain, as_json)

    _allow_only(context, "a single layer", {*_INPUT, *layer._fields, "solve", "out"})
    if layer.size is None and solve != "f":
        hint = "--f; --k counts the filters" if layer.filters else "--f, --window or --arch"
        raise UsageError("the filter's size is missing", f"Give {hint}.")
    if (solve is None) != (out is None):
        raise UsageError("--solve and --out go together", "Try --out 32 --solve p.")
    known = {"h": height, "f": layer.size, "s": layer.stride, "p": layer.padding}
    if solve and known[solve] is not None:
        raise UsageError(f"--{solve} is the unknown of --solve {solve}", "Leave it out.")
    setup = layer.setup(extent, channels)
    if solve and out is not None:
        wanted = parse_sizes("--out", out, ("N",) if solve == "h" else ("N", "HxW"))
        return _show_solutions(setup, solve, wanted, explain, as_json)
    _show_layer(setup, 3 if layer.filters else 2 if width else 1, explain, as_json)


def _check_is_model(name: str) -> None:
    """Refuse sizes typed without --input, and layers typed without --arch."""
    from cnn_cli.nn.presets import PRESET_NAMES

    if os.path.exists(name):
        return
    if re.fullmatch(r"[\dx]+", name):
        raise UsageError(f"{name} is not a model file", f"Try cnn shape --input {name} --f 3.")
    if name.lower() in PRESET_NAMES or name.startswith("conv("):
        raise UsageError("an architecture needs --arch", "Try --arch lenet5 --input 28x28x1.")


def _allow_only(context: typer.Context, subject: str, names: set[str]) -> None:
    """Refuse any option but those in `names`, since it would be ignored."""
    for parameter in context.command.params:
        value = context.params[parameter.name]
        given = value is not None and value is not False
        if given and parameter.name not in {*names, "explain", "as_json"}:
            raise UsageError(f"{parameter.opts[0]} does not go with {subject}")


def _show_layer(setup: Setup, sides: int, explain: bool, as_json: bool) -> None:
    output = setup.output()
    if explain or on_terminal():
        from cnn_cli.views.formulas import layer_working

        notice(*layer_working(setup))
    if as_json:
        print_json({"output": output, "params": setup.params, "macs": setup.macs})
    else:
        print(format_shape(output[: max(sides, 1 + (output[0] != output[1]))]))


def _show_solutions(
    setup: Setup, unknown: str, wanted: tuple[int, ...], explain: bool, as_json: bool
) -> None:
    values = solve(setup, unknown, wanted)
    endless = values.stop == ENDLESS
    shown = values[:_FIRST_FEW] if endless else values
    if len(shown) > MAX_SIZE:
        raise CnnError(f"too many to list: every {unknown} from {shown[0]:,} to {shown[-1]:,}")
    if explain or on_terminal():
        from cnn_cli.views.formulas import formula

        first = substitute(setup, unknown, values[0])
        lines = formula(first.window, first.extent, first.transpose, sides=len(wanted))
        notice(f"With {unknown} = {values[0]}:", *lines)
    if as_json:
        print_json({"solve": unknown, "values": list(shown), "endless": endless})
    else:
        print(*shown, sep="\n", flush=True)
    if endless:
        notice(f"...and every larger {unknown}.")


def _show_windows(extent: Pair, channels: int, size: Pair, explain: bool, as_json: bool) -> None:
    window = Window.over(extent, size, stride=size, padding="same")
    rows, columns = window.output(extent)
    output = rows * columns, window.taps, channels
    if any(window.padding):
        padded = window.rows.reach(rows), window.columns.reach(columns)
        notice(
            f"{format_shape(size)} windows do not divide {format_shape(extent)}, "
            f"so it is padded to {format_shape(padded)}."
        )
    if explain or on_terminal():
        notice(
            f"{rows}x{columns} = {output[0]:,} windows, "
            f"each of {format_shape(size)} = {output[1]:,} tokens "
            f"with {channels:,} channel{'s' * (channels != 1)}"
        )
    if as_json:
        print_json({"output": output, "params": 0, "macs": 0})
    else:
        print(format_shape(output))


def _show_network(network: "Graph", explain: bool, as_json: bool) -> None:
    from cnn_cli.views import layer_table

    if explain:
        notice(*layer_table.working(network))
    if as_json:
        print_json(layer_table.record(network))
    else:
        print(*layer_table.table(network), sep="\n")
