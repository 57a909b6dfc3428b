"""cnn shape: the size and cost of a layer or a network."""

import os
import re
from typing import TYPE_CHECKING, Annotated, Any, Literal

import typer

from cnn_cli.cli.options.common import Json, parse_padding, parse_pair, parse_sizes
from cnn_cli.cli.options.models import MODEL_HELP, parse_input_size
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import MAX_SIZE, Pair, Window, channels_first_note, format_shape
from cnn_cli.views.terminal import notice, on_terminal, print_json

if TYPE_CHECKING:
    from cnn_cli.graph.graph import Graph
    from cnn_cli.nn.sizing import Setup

_FIRST_FEW = 5
_INPUT = {"height", "width", "channels", "input_size"}
_LAYER = {"size", "filters", "stride", "padding", "dilation", "groups", "no_bias", "ceil"}
_LAYER |= {"transpose", "output_padding"}


def _count(*names: str, help: str, least: int = 1) -> Any:
    return typer.Option(*names, metavar="N", min=least, max=MAX_SIZE, help=help)


def _sizes(*names: str, help: str, metavar: str = "N|HxW") -> Any:
    return typer.Option(*names, metavar=metavar, help=help)


def shape(
    context: typer.Context,
    model: Annotated[str | None, typer.Argument(metavar="MODEL", help=MODEL_HELP)] = None,
    height: Annotated[int | None, _count("--h", "--height", help="Input height.")] = None,
    width: Annotated[int | None, _count("--w", "--width", help="Input width (--h).")] = None,
    channels: Annotated[int | None, _count("--c", "--channels", help="Input channels (1).")] = None,
    input_size: Annotated[
        str | None, _sizes("--input", metavar="HxWxC", help="--h, --w and --c in one.")
    ] = None,
    size: Annotated[
        str | None, _sizes("--f", "--filter", "--filter-size", "--size", help="Filter size.")
    ] = None,
    filters: Annotated[int | None, _count("--k", "--filters", help="How many filters.")] = None,
    stride: Annotated[str | None, _sizes("--s", "--stride", help="Stride (1).")] = None,
    padding: Annotated[
        str | None, _sizes("--p", "--padding", metavar="N|same|valid|full", help="Padding (0).")
    ] = None,
    dilation: Annotated[str | None, _sizes("--d", "--dilation", help="Dilation (1).")] = None,
    groups: Annotated[int | None, _count("--groups", help="Groups of channels (1).")] = None,
    no_bias: Annotated[bool, typer.Option("--no-bias", help="Count no biases.")] = False,
    ceil: Annotated[bool, typer.Option("--ceil", help="Round up, as pooling may.")] = False,
    transpose: Annotated[
        bool, typer.Option("--transpose", help="A transposed convolution.")
    ] = False,
    output_padding: Annotated[
        int | None, _count("--output-padding", least=0, help="Extra rows, when transposed.")
    ] = None,
    solve: Annotated[
        Literal["h", "f", "s", "p"] | None,
        typer.Option("--solve", help="List the values that give --out."),
    ] = None,
    out: Annotated[str | None, _sizes("--out", "--output", help="The output wanted.")] = None,
    window: Annotated[
        str | None, _sizes("--window", help="Cut the input into attention windows.")
    ] = None,
    arch: Annotated[
        str | None, _sizes("--arch", metavar="ARCH", help="A preset, a file or layers.")
    ] = None,
    classes: Annotated[int | None, _count("--classes", help="Units of a bare dense (10).")] = None,
    explain: Annotated[bool, typer.Option("--explain", help="Show the working.")] = False,
    as_json: Json = False,
) -> None:
    """Work out the output size and cost of a layer or a network.

    \b
      cnn shape --h 32 --f 5 --s 1 --p 1            # 30
      cnn shape --h 32 --c 1 --f 5 --p 1 --k 50     # 30x30x50
      cnn shape --h 32 --f 3 --out 32 --solve p     # 1
      cnn shape --h 56 --c 96 --window 7            # 64x49x96
      cnn shape --arch lenet5 --input 28x28x1       # a table
      cnn shape model.safetensors                   # the same; ONNX files too

    Defaults are in brackets. Sizes are height first.
    """
    sizes = () if input_size is None else parse_sizes("--input", input_size, ("N", "HxW", "HxWxC"))
    if note := channels_first_note(sizes):
        notice(f"note: {note}")
    if model is not None:
        _check_is_model(model)
        _allow_only(context, "a model", {"model", "input_size"})
        from cnn_cli.models.sources import open_network

        given = None if input_size is None else parse_input_size("--input", input_size)
        return _show_network(open_network(model, given, "--input"), explain, as_json)
    if input_size is not None:
        if height or width or channels:
            raise UsageError("--input replaces --h, --w and --c", "Give one or the other.")
        height, width, channels = (*sizes, None, None)[:3]
    if height is None and solve != "h":
        raise UsageError(
            "the input's size is missing",
            f"Try {'--input 28x28x1' if arch else '--h' if width else 'cnn shape --h 32 --f 5'}.",
        )
    extent, channels = (height or 1, width or height or 1), channels or 1

    if arch is not None:
        _allow_only(context, "--arch", {*_INPUT, "arch", "classes"})
        return _show_network(_build(arch, extent, channels, classes or 10), explain, as_json)
    if window is not None:
        _allow_only(context, "--window", {*_INPUT, "window"})
        return _show_windows(extent, channels, parse_pair("--window", window), explain, as_json)

    _allow_only(context, "a single layer", {*_INPUT, *_LAYER, "solve", "out"})
    if size is None and solve != "f":
        hint = "Give --f; --k counts the filters." if filters else "Give --f, --window or --arch."
        raise UsageError("the filter's size is missing", hint)
    if (solve is None) != (out is None):
        raise UsageError("--solve and --out go together", "Try --out 32 --solve p.")
    if solve and {"h": height, "f": size, "s": stride, "p": padding}[solve] is not None:
        raise UsageError(f"--{solve} is the unknown of --solve {solve}", "Leave it out.")
    setup = setup_of(extent, channels, context.params)
    if solve and out is not None:
        wanted = parse_sizes("--out", out, ("N",) if solve == "h" else ("N", "HxW"))
        return _show_solutions(setup, solve, wanted, explain, as_json)
    _show_layer(setup, 3 if filters else 2 if width else 1, explain, as_json)


def setup_of(extent: Pair, channels: int, given: dict[str, Any]) -> "Setup":
    """From the command's parameters, which the API's keywords are read into too."""
    from cnn_cli.nn.sizing import Setup

    def sides(name: str, option: str) -> int | Pair:
        return 1 if given[name] is None else parse_pair(option, given[name])

    if given["transpose"] and given["ceil"]:
        raise UsageError("--ceil does not go with --transpose")
    if given["output_padding"] and not given["transpose"]:
        raise UsageError("--output-padding needs --transpose")
    return Setup(
        *extent,
        channels=channels,
        filters=given["filters"] or 1,
        size=sides("size", "--f"),
        stride=sides("stride", "--s"),
        padding=0 if given["padding"] is None else parse_padding("--p", given["padding"]),
        dilation=sides("dilation", "--d"),
        groups=given["groups"] or 1,
        bias=not given["no_bias"],
        ceil=given["ceil"],
        transpose=given["transpose"],
        output_padding=given["output_padding"] or 0,
    )


def _check_is_model(name: str) -> None:
    """Refuse sizes, layers or a preset whose option was left out."""
    from cnn_cli.models.pretrained import PRETRAINED
    from cnn_cli.nn.presets import PRESET_NAMES

    if name in PRETRAINED or os.path.exists(name):
        return
    if re.fullmatch(r"[\dx]+", name):
        raise UsageError(f"{name} is not a model file", f"Try cnn shape --input {name} --f 3.")
    if name.lower() in PRESET_NAMES or name.startswith("conv("):
        raise UsageError("an architecture needs --arch", "Try --arch lenet5 --input 28x28x1.")


def _allow_only(context: typer.Context, question: str, names: set[str]) -> None:
    """Refuse an option that this question would ignore."""
    for parameter in context.command.params:
        value = context.params[parameter.name]
        given = value is not None and value is not False
        if given and parameter.name not in {*names, "explain", "as_json"}:
            raise UsageError(f"{parameter.opts[0]} does not go with {question}")


def _show_layer(setup: "Setup", sides: int, explain: bool, as_json: bool) -> None:
    output = setup.output()
    if explain or on_terminal():
        from cnn_cli.views.formulas import layer_working

        _tell(layer_working(setup))
    if as_json:
        print_json({"output": output, "params": setup.params, "macs": setup.macs})
    else:
        print(format_shape(output[: max(sides, 1 + (output[0] != output[1]))]))


def _show_solutions(
    setup: "Setup", unknown: str, wanted: tuple[int, ...], explain: bool, as_json: bool
) -> None:
    from cnn_cli.nn.sizing import ENDLESS, solve, substitute

    values = solve(setup, unknown, wanted)
    endless = values.stop == ENDLESS
    shown = values[:_FIRST_FEW] if endless else values
    if len(shown) > MAX_SIZE:
        raise CnnError(f"too many to list: every {unknown} from {shown[0]:,} to {shown[-1]:,}")
    if explain or on_terminal():
        from cnn_cli.views.formulas import formula

        first = substitute(setup, unknown, values[0])
        lines = formula(first.window, first.extent, first.transpose, sides=len(wanted))
        _tell([f"With {unknown} = {values[0]}:", *lines])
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


def _build(arch: str, extent: Pair, channels: int, classes: int) -> "Graph":
    from cnn_cli.graph.tensors import Shape
    from cnn_cli.nn.layers import build
    from cnn_cli.nn.presets import resolve

    size = Shape(*extent, channels)
    return build(resolve(arch, size), size, classes)


def _show_network(network: "Graph", explain: bool, as_json: bool) -> None:
    from cnn_cli.views import layer_table

    if explain:
        _tell(layer_table.working(network))
    if as_json:
        print_json(layer_table.record(network))
    else:
        print(*layer_table.table(network), sep="\n")


def _tell(lines: list[str]) -> None:
    for line in lines:
        notice(line)
