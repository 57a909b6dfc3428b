"""Ops that pick or mix pixels or channels by a fixed rule."""

from dataclasses import dataclass, replace

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op
from cnn_cli.graph.ops.windows import check_is_map
from cnn_cli.graph.tensors import Shape, Tensor

Mixture = list[dict[int, float]]
"""For each place along an axis of the output, the weight of each place in the input."""


class Resample(Op):
    """Each output pixel is a weighted sum of input pixels, alike for every channel."""

    def mixtures(self, x: Shape) -> tuple[Mixture, Mixture]:
        """Down the rows, and across the columns."""
        raise NotImplementedError

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        (x,), xp = arrays, context.xp
        rows, columns = (
            xp.asarray([[each.get(at, 0) for at in range(length)] for each in mixture], x.dtype)
            for mixture, length in zip(
                self.mixtures(Shape(*x.shape[1:])), x.shape[1:], strict=False
            )
        )

        def mixed(x: Array, rows: Array, columns: Array) -> Array:
            return (rows @ (columns @ x).transpose(0, 2, 1, 3)).transpose(0, 2, 1, 3)

        return mixed(x, rows, columns), lambda dy: [mixed(dy, rows.T, columns.T)]


@dataclass(frozen=True)
class Upsample(Resample):
    """Bilinear is as in PyTorch without align_corners."""

    factor: int
    mode: str = "nearest"

    kind, choices = "upsample", ("nearest", "bilinear")

    def output(self, *inputs: Tensor) -> Tensor:
        check_is_map(x := inputs[0])
        shape = Shape(x.shape.height * self.factor, x.shape.width * self.factor, x.shape.channels)
        field = x.field if self.mode == "nearest" else x.field_under((2, 2))
        down, across = (max(jump // self.factor, 1) for jump in x.jump)
        return Tensor(shape, False, field, (down, across))

    def mixtures(self, x: Shape) -> tuple[Mixture, Mixture]:
        def sources(index: int, length: int) -> dict[int, float]:
            if self.mode == "nearest":
                return {index // self.factor: 1}
            place = min(max((index + 0.5) / self.factor - 0.5, 0), length - 1)
            low, share = int(place), place % 1
            return {low: 1 - share, low + 1: share} if share else {low: 1}

        rows, columns = ([sources(at, n) for at in range(n * self.factor)] for n in x.extent)
        return rows, columns

    def to_onnx(self, writer: OnnxWriter) -> str:
        scales = (1.0, 1.0, self.factor, self.factor)
        mode = "nearest" if self.mode == "nearest" else "linear"
        return writer.node("Resize", writer.input(), "", scales, mode=mode)


@dataclass(frozen=True)
class Select(Op):
    """Some of the input's channels, in any order: a split or a shuffle."""

    channels: tuple[int, ...]

    kind = "select"

    def output(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if max(self.channels) >= x.shape.channels:
            raise CnnError(f"it has no channel {max(self.channels)}", "They are numbered from 0.")
        return replace(x, shape=x.shape._replace(channels=len(self.channels)))

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        (x,), channels = arrays, context.xp.asarray(self.channels)

        def backward(dy: Array) -> list[Array]:
            dx = context.xp.zeros_like(x)
            dx[..., channels] = dy
            return [dx]

        return x[..., channels], backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Gather", writer.input(), list(self.channels), axis=1)
