"""The layers of the --arch grammar. A layer's fields are its arguments there, in order."""

from dataclasses import dataclass, replace
from typing import TYPE_CHECKING, ClassVar, Literal

from cnn_cli.errors import CnnError
from cnn_cli.geometry import MAX_SIZE, Padding, Pair, Window, format_shape
from cnn_cli.nn import ops
from cnn_cli.nn.ops import Parameter, Shape, Tensor
from cnn_cli.nn.sizing import check_groups

if TYPE_CHECKING:
    from cnn_cli.nn.network import Network


class Layer:
    kind: str

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        """Add this layer's primitives to `network`, and return its output."""
        raise NotImplementedError


@dataclass(frozen=True)
class Conv(Layer):
    filters: int
    size: int | Pair
    stride: int | Pair = 1
    pad: Padding = 0
    dilation: int | Pair = 1
    groups: int = 1
    bias: bool = True

    kind = "conv"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        channels = x.shape.channels
        check_groups(self.groups, channels, self.filters)
        window = Window.over(x.shape.extent, self.size, self.stride, self.pad, self.dilation)
        y = _slide(x, window, self.filters)
        shape = (self.filters, channels // self.groups, *window.size)
        weight = Parameter(f"{name}.weight", shape, "weight")
        bias = Parameter(f"{name}.bias", (self.filters,), "bias") if self.bias else None
        return network.add(ops.Convolve(x, y, window, weight, bias, self.groups))


@dataclass(frozen=True)
class MaxPool(Layer):
    size: int | Pair
    stride: int | Pair | None = None
    pad: Padding = 0
    ceil: bool = False

    kind = "maxpool"
    mode: ClassVar[Literal["max", "avg"]] = "max"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        return network.add(self.pool(x))

    def pool(self, x: Tensor) -> ops.Pool:
        stride = self.stride or self.size
        window = Window.over(x.shape.extent, self.size, stride, self.pad, ceil=self.ceil)
        window.check_poolable()
        return ops.Pool(x, _slide(x, window, x.shape.channels), window, self.mode)


@dataclass(frozen=True)
class AvgPool(MaxPool):
    count_pad: bool = False

    kind = "avgpool"
    mode = "avg"

    def pool(self, x: Tensor) -> ops.Pool:
        return replace(super().pool(x), count_padding=self.count_pad)


@dataclass(frozen=True)
class GlobalAverage(Layer):
    kind = "gap"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        return AvgPool(x.shape.extent).apply(network, name, x)


@dataclass(frozen=True)
class BatchNorm(Layer):
    eps: float = 1e-5

    kind = "bn"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        shape = (x.shape.channels,)
        norm = ops.Norm(
            Parameter(f"{name}.weight", shape, "gain"),
            Parameter(f"{name}.bias", shape, "bias"),
            Parameter(f"{name}.running_mean", shape, "mean"),
            Parameter(f"{name}.running_var", shape, "variance"),
            self.eps,
        )
        return network.add(ops.Activate(x, replace(x), norm=norm))


@dataclass(frozen=True)
class Activation(Layer):
    kind: str

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        return network.add(ops.Activate(x, replace(x), function=self.kind))


@dataclass(frozen=True)
class Dropout(Layer):
    p: float = 0.5

    kind = "dropout"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        return network.add(ops.Drop(x, replace(x), self.p, stream=len(network.ops)))


@dataclass(frozen=True)
class Flatten(Layer):
    kind = "flatten"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        y = Tensor(Shape(1, 1, x.shape.size), True, x.field_under(x.shape.extent), x.jump)
        return network.add(ops.Flatten(x, y))


@dataclass(frozen=True)
class Dense(Layer):
    units: int | None = None
    """One for each class, if not given."""

    kind = "dense"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        units = self.units or network.classes
        # Flattening channel first gives a dense layer the weights of a convolution as large as
        # its input, so no separate primitive is needed.
        window = Window.over(x.shape.extent, x.shape.extent)
        y = Tensor(Shape(1, 1, units), True, x.field_under(x.shape.extent), x.jump)
        weight = Parameter(f"{name}.weight", (units, x.shape.size), "weight")
        bias = Parameter(f"{name}.bias", (units,), "bias")
        return network.add(ops.Convolve(x, y, window, weight, bias))


@dataclass(frozen=True)
class Residual(Layer):
    body: tuple[Layer, ...]
    skip: tuple[Layer, ...] = ()

    kind = "res"

    def apply(self, network: "Network", name: str, x: Tensor) -> Tensor:
        fork = ops.Fork(x, replace(x), replace(x))
        body = network.chain(self.body, network.add(fork))
        skip = network.chain(self.skip, fork.other)
        if body.shape != skip.shape:
            raise CnnError(
                f"its layers give {format_shape(body.dimensions)}, which cannot be added to "
                f"{format_shape(skip.dimensions)}",
                "Keep the size with pad=same, or match it with skip=[conv(...)].",
            )
        field = max(body.field[0], skip.field[0]), max(body.field[1], skip.field[1])
        return network.add(ops.Add(body, replace(body, field=field), skip))


def _slide(x: Tensor, window: Window, channels: int) -> Tensor:
    """The output of sliding `window` over `x`."""
    if x.flat:
        raise CnnError("it needs a map, not a vector", "Put it before flatten and dense.")
    try:
        height, width = window.output(x.shape.extent)
    except CnnError as error:
        hint = "Keep the map larger with pad=same, or pool less."
        raise CnnError(error.message, hint) from None
    jump = x.jump[0] * window.rows.stride, x.jump[1] * window.columns.stride
    if max(jump) > MAX_SIZE**2:
        raise CnnError(f"the strides so far multiply to more than {MAX_SIZE**2:,}")
    return Tensor(Shape(height, width, channels), False, x.field_under(window.span), jump)
