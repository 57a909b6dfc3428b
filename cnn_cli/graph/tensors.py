"""What flows through a graph and what it stores, described without any data."""

from dataclasses import dataclass
from math import prod
from typing import Any, Literal, NamedTuple

from cnn_cli.geometry import Pair, format_shape

Role = Literal["weight", "bias", "gain", "table", "mean", "variance"]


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

    def __str__(self) -> str:
        return format_shape(self)


@dataclass(frozen=True, eq=False)
class Tensor:
    """A value in a graph. Two tensors are equal only if they are the same object."""

    shape: Shape
    flat: bool = False
    """Whether it is a vector, not a map."""
    field: Pair = (1, 1)
    """The receptive field: how many input pixels one element sees."""
    jump: Pair = (1, 1)
    """How many input pixels apart neighbouring elements are."""
    grid: Pair | None = None
    """For a row of tokens, the extent of the map that they came from."""

    @property
    def dimensions(self) -> tuple[int, ...]:
        return (self.shape.channels,) if self.flat else tuple(self.shape)

    def __str__(self) -> str:
        return format_shape(self.dimensions)

    def as_map(self, values: Any) -> Any:
        """Its HxWxC values, with any tokens put back in their places, and no class token."""
        return values[0, 1:].reshape(*self.grid, -1) if self.grid else values

    def field_under(self, span: Pair) -> Pair:
        """How many input pixels a window of `span` elements sees."""
        return (
            self.field[0] + (span[0] - 1) * self.jump[0],
            self.field[1] + (span[1] - 1) * self.jump[1],
        )

    @property
    def whole_field(self) -> Pair:
        """How many input pixels all its elements see."""
        return self.field_under(self.grid or self.shape.extent)

    def vector(self, size: int) -> "Tensor":
        """A vector whose every element sees all of this tensor."""
        return Tensor(Shape(1, 1, size), True, self.whole_field, self.jump)


class Parameter(NamedTuple):
    """A stored array, named and laid out as in PyTorch."""

    name: str
    shape: tuple[int, ...]
    role: Role

    @property
    def size(self) -> int:
        return prod(self.shape)

    @property
    def trained(self) -> bool:
        return self.role not in ("mean", "variance")
