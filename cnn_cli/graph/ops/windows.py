"""What convolution and pooling share: sliding a window over a map, forwards and backwards."""

from collections.abc import Callable
from typing import Any

from cnn_cli.errors import CnnError
from cnn_cli.geometry import MAX_SIZE, Window
from cnn_cli.graph.ops.base import Array
from cnn_cli.graph.tensors import Shape, Tensor


def check_is_map(x: Tensor) -> None:
    if x.flat:
        raise CnnError("it needs a map, not a vector", "Put it before flatten and dense.")


def slid(x: Tensor, window: Window, channels: int) -> Tensor:
    """The output of sliding `window` over `x`."""
    check_is_map(x)
    try:
        height, width = window.output(x.shape.extent)
    except CnnError as error:
        hint = "Keep the map larger with pad=same, or pool less."
        raise CnnError(error.message, hint) from None
    jump = x.jump[0] * window.rows.stride, x.jump[1] * window.columns.stride
    if max(jump) > MAX_SIZE**2:
        raise CnnError(f"the strides so far multiply to more than {MAX_SIZE**2:,}")
    grid = x.grid if (height, width) == x.shape.extent else None
    return Tensor(Shape(height, width, channels), False, x.field_under(window.span), jump, grid)


def onnx_window(window: Window) -> dict[str, Any]:
    top, bottom, left, right = window.padding
    pads = top, left, bottom, right
    return {"kernel_shape": window.size, "strides": window.stride, "pads": pads}


class Padded:
    """NxHxWxC values with a window's padding, and any more that rounding up reaches."""

    def __init__(self, xp: Any, x: Array, window: Window, fill: float = 0) -> None:
        self._xp, self._window, self._extent = xp, window, x.shape[1:3]
        self.outputs = window.output(self._extent)
        margins = [
            (axis.before, max(axis.reach(count) - axis.before - length, 0))
            for axis, count, length in zip(window, self.outputs, self._extent, strict=True)
        ]
        self.values = xp.pad(x, [(0, 0), *margins, (0, 0)], constant_values=fill)

    def taps(self) -> list[tuple[slice, ...]]:
        """For each place in the window, the slice of `values` that it meets."""
        rows, columns = (
            [
                slice(start, start + (count - 1) * axis.stride + 1, axis.stride)
                for start in range(0, axis.span, axis.dilation)
            ]
            for axis, count in zip(self._window, self.outputs, strict=True)
        )
        return [(slice(None), row, column) for row in rows for column in columns]

    def gradient(self, through_tap: Callable[[int], Array]) -> Array:
        """The input's gradient, from the part that reaches it through each tap."""
        total = self._xp.zeros_like(self.values)
        for index, tap in enumerate(self.taps()):
            total[tap] += through_tap(index)
        (top, _, left, _), (height, width) = self._window.padding, self._extent
        return total[:, top : top + height, left : left + width]
