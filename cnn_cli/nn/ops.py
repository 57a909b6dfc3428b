"""The primitives that layers are made of and that back ends compute.

Tensors are channels-last. Each has one writer and one reader (`Fork` gives a second reader a
tensor of its own), so walking the ops backwards yields every gradient with no accumulation.
"""

from dataclasses import dataclass
from math import prod
from typing import Literal, NamedTuple

from cnn_cli.geometry import Pair, Window

ACTIVATIONS = ("relu", "gelu", "silu", "sigmoid", "tanh")


class Shape(NamedTuple):
    """One image's worth of a tensor. A vector is 1x1xN."""

    height: int
    width: int
    channels: int

    @property
    def extent(self) -> Pair:
        return self.height, self.width

    @property
    def pixels(self) -> int:
        return self.height * self.width

    @property
    def size(self) -> int:
        return self.pixels * self.channels


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in the network, known by identity. It holds no data."""

    shape: Shape
    flat: bool = False
    field: Pair = (1, 1)
    """How many input pixels one element sees."""
    jump: Pair = (1, 1)
    """How many input pixels apart neighbouring elements are."""

    @property
    def dimensions(self) -> tuple[int, ...]:
        return (self.shape.channels,) if self.flat else tuple(self.shape)

    def field_under(self, span: Pair) -> Pair:
        """How many input pixels a window of `span` elements sees."""
        return (
            self.field[0] + (span[0] - 1) * self.jump[0],
            self.field[1] + (span[1] - 1) * self.jump[1],
        )


class Parameter(NamedTuple):
    """A stored array, named and laid out as in PyTorch."""

    name: str
    shape: tuple[int, ...]
    role: Literal["weight", "bias", "gain", "mean", "variance"]

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def trained(self) -> bool:
        return self.role not in ("mean", "variance")


class Norm(NamedTuple):
    gain: Parameter
    bias: Parameter
    mean: Parameter
    variance: Parameter
    eps: float


@dataclass(frozen=True)
class Convolve:
    """Cross-correlation. A dense layer is the case where the window covers its input."""

    x: Tensor
    y: Tensor
    window: Window
    weight: Parameter
    bias: Parameter | None
    groups: int = 1
    bias_cancels: bool = False
    """Batch norm follows, so the bias's gradient is exactly zero."""


@dataclass(frozen=True)
class Activate:
    """Batch norm, then an activation, then a max pool; each is optional.

    Layers ask for one part at a time, and fusion joins them.
    """

    x: Tensor
    y: Tensor
    norm: Norm | None = None
    function: str | None = None
    pool: Window | None = None


@dataclass(frozen=True)
class Pool:
    x: Tensor
    y: Tensor
    window: Window
    mode: Literal["max", "avg"]
    count_padding: bool = False


@dataclass(frozen=True)
class Drop:
    x: Tensor
    y: Tensor
    rate: float
    stream: int
    """Keeps this layer's random numbers apart from other layers'."""


@dataclass(frozen=True)
class Flatten:
    """A map as a vector, channel first."""

    x: Tensor
    y: Tensor


@dataclass(frozen=True)
class Fork:
    """`y` and `other` are both `x`; their gradients add up."""

    x: Tensor
    y: Tensor
    other: Tensor


@dataclass(frozen=True)
class Add:
    x: Tensor
    y: Tensor
    other: Tensor


Op = Convolve | Activate | Pool | Drop | Flatten | Fork | Add
