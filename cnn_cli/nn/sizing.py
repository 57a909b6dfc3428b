"""One layer by itself: its output and cost, or the setting that gives a wanted output."""

from bisect import bisect_left, bisect_right
from typing import NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.geometry import Padding, Pair, Window, check_groups

ENDLESS = 10**15
"""Beyond any solution that sizes up to MAX_SIZE can have, unless the solutions never end."""

UNKNOWNS = {"h": "height", "f": "size", "s": "stride", "p": "padding"}


class Setup(NamedTuple):
    """A convolution, or a transposed one, and its input."""

    height: int
    width: int
    channels: int = 1
    filters: int = 1
    size: int | Pair = 1
    stride: int | Pair = 1
    padding: Padding = 0
    dilation: int | Pair = 1
    groups: int = 1
    bias: bool = True
    ceil: bool = False
    transpose: bool = False
    output_padding: int = 0

    @property
    def extent(self) -> Pair:
        return self.height, self.width

    @property
    def window(self) -> Window:
        settings = self.extent, self.size, self.stride, self.padding, self.dilation
        if self.transpose:
            return Window.transposed(*settings, self.output_padding)
        return Window.over(*settings, self.ceil)

    def lengths(self) -> Pair:
        """The output's height and width, with 0 where there is none."""
        rows, columns = self.window
        if self.transpose:
            return rows.transposed_outputs(self.height), columns.transposed_outputs(self.width)
        return rows.outputs(self.height), columns.outputs(self.width)

    def output(self) -> tuple[int, int, int]:
        """The output's shape; an error if the layer is impossible."""
        check_groups(self.groups, self.channels, self.filters)
        if self.transpose:
            return *self.window.transposed_output(self.extent, self.output_padding), self.filters
        return *self.window.output(self.extent), self.filters

    @property
    def weight_shape(self) -> tuple[int, ...]:
        """As PyTorch lays the weights out."""
        if self.transpose:
            return self.channels, self.filters // self.groups, *self.window.size
        return self.filters, self.channels // self.groups, *self.window.size

    @property
    def weights(self) -> int:
        return self.filters * self.channels // self.groups * self.window.taps

    @property
    def params(self) -> int:
        return self.weights + self.filters * self.bias

    @property
    def macs(self) -> int:
        height, width = self.extent if self.transpose else self.lengths()
        return self.weights * height * width


def solve(setup: Setup, unknown: str, wanted: tuple[int, ...]) -> range:
    """Every value of one of UNKNOWNS that gives the `wanted` height, or height and width.

    The range stops at ENDLESS if the solutions do not.
    """
    least = 0 if unknown == "p" else 1
    if unknown == "s" and setup.output_padding >= min(setup.window.dilation):
        least = setup.output_padding + 1
    values = range(least, ENDLESS)
    for axis, length in enumerate(wanted):
        values = _narrow(values, setup, unknown, axis, length)
    return values


def substitute(setup: Setup, unknown: str, value: int) -> Setup:
    return Setup(**{**setup._asdict(), UNKNOWNS[unknown]: value})


def _narrow(values: range, setup: Setup, unknown: str, axis: int, wanted: int) -> range:
    def output(value: int) -> int:
        return substitute(setup, unknown, value).lengths()[axis]

    def rising(value: int) -> int:
        return sign * output(value)

    # The output moves one way as any setting grows, so the solutions are one run of values.
    sign = 1 if output(values[-1]) >= output(values[0]) else -1
    first = bisect_left(values, sign * wanted, key=rising)
    stop = bisect_right(values, sign * wanted, key=rising)
    if first < stop:
        return values[first:stop]
    message = f"no whole {unknown} gives an output {('height', 'width')[axis]} of {wanted}"
    if output(values[0]) == output(values[-1]):
        raise CnnError(message, f"It is {output(values[0])} for every {unknown} that could serve.")
    # Where the output levels off short of the target, its first value there is the one to quote.
    if first == len(values):
        first = bisect_left(values, rising(values[-1]), key=rising)
        nearest = values[first : first + 1]
    else:
        nearest = values[max(first - 1, 0) : first + 1]
    misses = [f"{unknown}={value} gives {output(value)}" for value in nearest if output(value)]
    raise CnnError(message, f"The nearest: {', '.join(misses)}.")
