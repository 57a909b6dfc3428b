"""Layers applied to an input shape: their names, primitives, parameters and costs."""

from collections import Counter
from collections.abc import Sequence
from typing import NamedTuple

from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.nn.layers import Layer
from cnn_cli.nn.ops import Activate, Convolve, Op, Parameter, Shape, Tensor


class Placed(NamedTuple):
    """A layer in its place. A `res` comes after the layers inside it, and stands for the sum."""

    name: str
    layer: Layer
    op: Op

    @property
    def parameters(self) -> tuple[Parameter, ...]:
        match self.op:
            case Convolve(weight=weight, bias=bias):
                return (weight, bias) if bias else (weight,)
            case Activate(norm=norm) if norm:
                return norm.gain, norm.bias, norm.mean, norm.variance
        return ()

    @property
    def params(self) -> int:
        """How many numbers training adjusts."""
        return sum(parameter.size for parameter in self.parameters if parameter.trained)

    @property
    def macs(self) -> int:
        """Multiply-adds for one image, without the bias."""
        return self.op.weight.size * self.op.y.shape.pixels if isinstance(self.op, Convolve) else 0


class LayerError(CnnError):
    """An error that already names its layer."""


class Network:
    """Raises, naming the layer, if the layers do not fit the input."""

    def __init__(
        self, layers: Sequence[Layer], shape: Shape, classes: int, after: "Network | None" = None
    ) -> None:
        """Its layers' names carry on from those of the network that it comes `after`."""
        self.layers = tuple(layers)
        self.classes, self._after = classes, after
        self.ops: list[Op] = []
        self.placed: list[Placed] = []
        self._counts: Counter[str] = Counter(after._counts if after else ())
        self.input = Tensor(shape)
        self.output = self.chain(self.layers, self.input)

    def with_layers(self, layers: Sequence[Layer]) -> "Network":
        """Other layers in this network's place."""
        return Network(layers, self.input.shape, self.classes, self._after)

    def split(self, cut: int) -> tuple["Network", "Network"]:
        """The layers before `cut` and the rest, with their parameters named as here."""
        front = self.with_layers(self.layers[:cut])
        return front, Network(self.layers[cut:], front.output.shape, self.classes, front)

    def add(self, op: Op) -> Tensor:
        self.ops.append(op)
        return op.y

    def chain(self, layers: Sequence[Layer], x: Tensor) -> Tensor:
        for layer in layers:
            self._counts[layer.kind] += 1
            name = f"{layer.kind}{self._counts[layer.kind]}"
            try:
                x = layer.apply(self, name, x)
            except LayerError:
                raise
            except CnnError as error:
                message = f"{name} gets {format_shape(x.dimensions)}: {error.message}"
                raise LayerError(message, error.hint) from None
            self.placed.append(Placed(name, layer, self.ops[-1]))
        return x

    @property
    def parameters(self) -> list[Parameter]:
        return [parameter for placed in self.placed for parameter in placed.parameters]

    @property
    def params(self) -> int:
        return sum(placed.params for placed in self.placed)

    @property
    def macs(self) -> int:
        return sum(placed.macs for placed in self.placed)
