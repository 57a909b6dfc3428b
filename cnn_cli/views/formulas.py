"""The output-size formula written out with a layer's own numbers."""

from cnn_cli.geometry import Axis, Pair, Window, format_shape
from cnn_cli.nn.sizing import Setup

_SIDES = ("height", "H"), ("width", "W")


def layer_working(setup: Setup) -> list[str]:
    output = setup.output()
    inputs, outputs = setup.height * setup.width * setup.channels, output[0] * output[1] * output[2]
    biases = f" + {setup.filters:,} bias{'es' * (setup.filters != 1)}" if setup.bias else ""
    weights = f"{format_shape(setup.weight_shape)} = {setup.weights:,}"
    dense = inputs * outputs + outputs * setup.bias
    lines = [
        *formula(setup.window, setup.extent, setup.transpose),
        f"weights  {weights}{biases}: {setup.params:,} parameters",
        f"         fully connected, {outputs}x{inputs}: {dense:,} parameters",
        f"cost     {setup.macs:,} multiply-adds",
    ]
    return lines if setup.transpose else lines + unread(setup.window, setup.extent)


def formula(window: Window, extent: Pair, transpose: bool = False, sides: int = 2) -> list[str]:
    """The formula in letters, then in numbers; for the width too, if that differs."""
    if window.rows == window.columns and extent[0] == extent[1]:
        sides = 1
    lines = []
    for axis, length, (side, letter) in zip(window[:sides], extent, _SIDES, strict=False):
        even = axis.before == axis.after
        letters = letter, "F", "S", "D", ("2P",) if even else ("before", "after")
        pads = (f"2*{axis.before}",) if even else (_signed(axis.before), _signed(axis.after))
        numbers = str(length), str(axis.size), str(axis.stride), str(axis.dilation), pads
        result = axis.transposed_outputs(length) if transpose else axis.outputs(length)
        dropped = axis.ceil and _drops_a_window(axis, length)
        lines += [
            f"{side:<9}{_expression(axis, transpose, *letters)}",
            f"       = {_expression(axis, transpose, *numbers)} = {result + dropped}",
        ]
        if dropped:
            lines.append(f"         less a last window that would start past the input: {result}")
    return lines


def unread(window: Window, extent: Pair) -> list[str]:
    return [f"unread   {finding}" for finding in window.unread(extent)]


def _expression(
    axis: Axis,
    transpose: bool,
    length: str,
    size: str,
    stride: str,
    dilation: str,
    pads: tuple[str, ...],
) -> str:
    span = size if axis.dilation == 1 else f"({dilation}*({size} - 1) + 1)"
    if transpose:
        return f"({length} - 1)*{stride} + {span} - {' - '.join(pads)}"
    rounding = "ceil" if axis.ceil else "floor"
    return f"{rounding}(({length} + {' + '.join(pads)} - {span}) / {stride}) + 1"


def _drops_a_window(axis: Axis, length: int) -> bool:
    """Whether rounding up adds a window that starts past the input, which PyTorch leaves out."""
    # Rounding up is the same as rounding down after adding stride - 1 of padding.
    rounded_up = axis._replace(ceil=False, after=axis.after + axis.stride - 1)
    return rounded_up.outputs(length) > axis.outputs(length)


def _signed(number: int) -> str:
    return f"({number})" if number < 0 else str(number)
