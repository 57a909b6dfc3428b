"""Where a sliding window sits on its input: the only output-size formula."""

from collections.abc import Sequence
from math import gcd
from typing import NamedTuple

from cnn_cli.errors import CnnError

Pair = tuple[int, int]
"""Height, then width."""

Padding = str | int | tuple[int, ...]
"""A name, one number, (rows, columns), or (top, bottom, left, right)."""

PADDING_NAMES = ("same", "valid", "full")

MAX_SIZE = 1_000_000
"""The largest size, stride, padding or count that may be typed."""


class Axis(NamedTuple):
    """A window along one dimension."""

    size: int
    stride: int = 1
    before: int = 0
    after: int = 0
    dilation: int = 1
    ceil: bool = False

    @property
    def span(self) -> int:
        """The distance from the first tap to the last, inclusive."""
        return self.dilation * (self.size - 1) + 1

    def outputs(self, length: int) -> int:
        """How many places the window takes on `length` inputs; 0 if it does not fit."""
        slack = length + self.before + self.after - self.span
        if not self.ceil:
            return max(slack // self.stride + 1, 0)
        count = -(-slack // self.stride) + 1
        # As in PyTorch, rounding up never adds a window that starts past the input.
        if (count - 1) * self.stride >= length + self.before:
            count -= 1
        return max(count, 0)

    def reach(self, outputs: int) -> int:
        """How much of the padded input that many windows cover."""
        return (outputs - 1) * self.stride + self.span

    def transposed_outputs(self, length: int) -> int:
        """The output of a transposed convolution, whose padding trims what its windows cover."""
        return max(self.reach(length) - self.before - self.after, 0)

    def padded(self, length: int, padding: str | Pair) -> "Axis":
        """This axis with `padding`, given by name or as (before, after), on `length` inputs."""
        if padding == "same":
            total = max(self.reach(-(-length // self.stride)) - length, 0)
            before, after = total // 2, total - total // 2
        elif isinstance(padding, str):
            before = after = {"valid": 0, "full": self.span - 1}[padding]
        else:
            before, after = padding
        return self._replace(before=before, after=after)


class Window(NamedTuple):
    """A window in two dimensions, with its padding worked out in pixels."""

    rows: Axis
    columns: Axis

    @classmethod
    def over(
        cls,
        extent: Pair,
        size: int | Pair,
        stride: int | Pair = 1,
        padding: Padding = 0,
        dilation: int | Pair = 1,
        ceil: bool = False,
    ) -> "Window":
        """The window for an input of `extent`, which named paddings depend on."""
        settings = zip(
            extent, pair(size), pair(stride), _sides(padding), pair(dilation), strict=True
        )
        return cls(
            *(
                Axis(taps, step, dilation=gap, ceil=ceil).padded(length, sides)
                for length, taps, step, sides, gap in settings
            )
        )

    @classmethod
    def transposed(
        cls,
        extent: Pair,
        size: int | Pair,
        stride: int | Pair,
        padding: Padding,
        dilation: int | Pair,
        output_padding: int,
    ) -> "Window":
        """A transposed convolution's, whose padding trims what its windows cover."""
        axes = list(cls.over(extent, size, stride, padding, dilation))
        for index, axis in enumerate(axes):
            if padding == "same":
                # As in TensorFlow, the output is the input times the stride.
                trimmed = axis.span - axis.stride
                before = max(trimmed // 2, 0)
                axis = axis._replace(before=before, after=trimmed - before)
            axes[index] = axis._replace(after=axis.after - output_padding)
        return cls(*axes)

    @property
    def size(self) -> Pair:
        return self.rows.size, self.columns.size

    @property
    def stride(self) -> Pair:
        return self.rows.stride, self.columns.stride

    @property
    def dilation(self) -> Pair:
        return self.rows.dilation, self.columns.dilation

    @property
    def span(self) -> Pair:
        return self.rows.span, self.columns.span

    @property
    def padding(self) -> tuple[int, int, int, int]:
        return self.rows.before, self.rows.after, self.columns.before, self.columns.after

    @property
    def taps(self) -> int:
        return self.rows.size * self.columns.size

    def check_poolable(self) -> None:
        """Padding never counts in a pool, so each window must hold something else."""
        if any(max(axis.before, axis.after) >= axis.size for axis in self):
            raise CnnError(
                f"a {format_shape(self.size)} window would hold nothing but padding",
                "Make the padding smaller than the size.",
            )

    def output(self, extent: Pair) -> Pair:
        """The output's height and width; an error if the window does not fit."""
        height, width = self.rows.outputs(extent[0]), self.columns.outputs(extent[1])
        if height and width:
            return height, width
        dilated = f" ({format_shape(self.span)} once dilated)" if self.span != self.size else ""
        padded = ", even with its padding" if any(self.padding) else ""
        raise CnnError(
            f"a {format_shape(self.size)} window{dilated} is larger than its "
            f"{format_shape(extent)} input{padded}",
            "Use a smaller window or more padding.",
        )

    def transposed_output(self, extent: Pair, output_padding: int) -> Pair:
        if any(output_padding >= max(axis.stride, axis.dilation) for axis in self):
            raise CnnError("the output padding must be smaller than the stride or the dilation")
        height, width = (axis.transposed_outputs(it) for axis, it in zip(self, extent, strict=True))
        if not (height and width):
            covered = format_shape((self.rows.reach(extent[0]), self.columns.reach(extent[1])))
            raise CnnError(
                f"the padding trims away the whole {covered} output", "Use less padding."
            )
        return height, width

    def unread(self, extent: Pair) -> list[str]:
        """In words, the rows and columns of the input that no window reads."""
        findings: dict[str, list[str]] = {}
        for axis, length, unit in zip(self, extent, ("row", "column"), strict=True):
            outputs = axis.outputs(length)
            if (left := min(length + axis.before - axis.reach(outputs), length)) > 0:
                text = f"the last {left} {{}}" if left > 1 else "the last {}"
                findings.setdefault(text, []).append(unit + "s" * (left > 1))
            if outputs > 1 and (gap := axis.stride - axis.span) > 0:
                text = f"{gap} {{}} between windows"
                findings.setdefault(text, []).append(unit + "s" * (gap > 1))
            if axis.size > 1 and (step := gcd(axis.stride, axis.dilation)) > 1:
                findings.setdefault(f"all but 1 in {step} {{}}", []).append(f"{unit}s")
        return [text.format(" and ".join(units)) for text, units in findings.items()]


def check_groups(groups: int, channels: int, filters: int) -> None:
    if channels % groups or filters % groups:
        raise CnnError(
            f"groups={groups} must divide both the {channels} input channels "
            f"and the {filters} filters"
        )


def pair(value: int | Pair) -> Pair:
    return (value, value) if isinstance(value, int) else value


def format_shape(sizes: Sequence[int]) -> str:
    """Sizes as users write them: 28x28x1."""
    return "x".join(map(str, sizes))


def channels_first_note(shape: Sequence[int]) -> str | None:
    """For a shape that is read as HxWxC, but looks like PyTorch's CxHxW."""
    if len(shape) != 3:
        return None
    first, *rest = shape
    is_square = first != rest[0] == rest[1]
    if min(rest) <= 4 or not (is_square or first <= max(4, min(rest) // 4)):
        return None
    return (
        f"sizes are HxWxC. PyTorch's {format_shape(shape)} is {format_shape((*rest, first))} here."
    )


def side(sides: Pair) -> str:
    """One number for a square, else HxW."""
    return format_shape(sides[: 1 + (sides[0] != sides[1])])


def _sides(padding: Padding) -> tuple[str | Pair, str | Pair]:
    if isinstance(padding, str):
        return padding, padding
    if isinstance(padding, int):
        return (padding, padding), (padding, padding)
    if len(padding) == 2:
        return (padding[0], padding[0]), (padding[1], padding[1])
    return (padding[0], padding[1]), (padding[2], padding[3])
