"""What an op declares: its shape, parameters, reference value, gradient and ONNX form."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, replace
from typing import Any, ClassVar, NamedTuple, Protocol

from cnn_cli.geometry import Pair, Window
from cnn_cli.graph.tensors import Parameter, Shape, Tensor

Array = Any
"""A NumPy or a CuPy array."""

Backward = Callable[[Array], Sequence[Array]]
"""From the output's gradient to those of the inputs, then those of the trained parameters."""

OPS: dict[str, type["Op"]] = {}
"""Every op that a model may hold, by its `kind`."""


class Context(NamedTuple):
    """What an op's reference may need besides its arrays."""

    xp: Any
    """NumPy or CuPy."""
    training: bool = False
    norm_momentum: Array = None
    random_key: Array = None
    node_number: int = 0


class OnnxWriter(Protocol):
    """Writes one of our nodes as ONNX nodes."""

    @property
    def inputs(self) -> Sequence[Tensor]: ...

    def input(self, index: int = 0, flat: bool | None = None) -> str:
        """The ONNX name of an input, reshaped to a vector or to a map if `flat` is given."""

    def parameters(self) -> list[str]: ...

    def parts(self) -> str:
        """Write the op as its parts."""

    def node(self, type: str, *inputs: Any, part: str = "", **attributes: Any) -> str:
        """Add a node, and give its output's name. A list among the inputs becomes constant
        integers, and a number or a tuple constant floats.

        Each node but the last needs the name of its `part`.
        """


@dataclass(frozen=True)
class Op:
    """An op's fields are its arguments in --arch, in order, and its settings in a model file."""

    kind: ClassVar[str]
    layer_name: ClassVar[str]
    """What its nodes are named after; by default, its kind."""
    input_count: ClassVar[int | None] = 1
    """None for any number."""
    passes_gradient: ClassVar[bool] = False
    """Whether each input's gradient is simply the output's."""
    choices: ClassVar[tuple[str, ...]] = ()
    """The values of its `mode`, if it has one."""
    onnx_type: ClassVar[str] = ""
    onnx_attributes: ClassVar[dict[str, Any]] = {}
    """For an op that is one ONNX node with fixed attributes. An activation is then imported too."""

    def __init_subclass__(cls) -> None:
        if kind := vars(cls).get("kind"):
            OPS[kind], cls.layer_name = cls, vars(cls).get("layer_name", kind)

    def parts(self, x: Shape) -> dict[str, "Op"]:
        """For an op that is a chain of others: those, by names that their parameters are given.

        It then needs no shape, reference or kernel of its own, and by default exports as they do.
        """
        return {}

    def output(self, *inputs: Tensor) -> Tensor:
        """Raises a CnnError if the inputs do not fit."""
        return replace(inputs[0])

    def parameters(self, x: Tensor) -> Sequence[Parameter]:
        return ()

    def macs(self, x: Tensor, y: Tensor) -> int:
        """Multiply-adds for one image, without the bias."""
        return sum(it.size for it in self.parameters(x) if it.role == "weight") * y.shape.pixels

    def window(self, extent: Pair) -> Window:
        raise NotImplementedError(f"{self} has no window")

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        """The output and its gradient function, for NxHxWxC inputs followed by the parameters."""
        raise NotImplementedError(f"{self} has no reference")

    def to_onnx(self, writer: OnnxWriter) -> str:
        if not self.onnx_type:
            if self.parts(writer.inputs[0].shape):
                return writer.parts()
            raise NotImplementedError(f"{self} has no ONNX form")
        flat = writer.inputs[0].flat
        inputs = [writer.input(index, flat) for index in range(len(writer.inputs))]
        return writer.node(self.onnx_type, *inputs, **self.onnx_attributes)
