"""The parts of a vision transformer. Tokens are a map of one row, the class token first."""

from dataclasses import dataclass, replace

from cnn_cli.errors import CnnError
from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op
from cnn_cli.graph.ops.linear import Conv, Flatten
from cnn_cli.graph.ops.resampling import Mixture, Resample, Select
from cnn_cli.graph.ops.windows import check_is_map
from cnn_cli.graph.tensors import Parameter, Shape, Tensor


class Tokens(Op):
    """A map's pixels in a row, after a learned class token, plus a learned table of positions."""

    kind = "tokens"

    def output(self, *inputs: Tensor) -> Tensor:
        check_is_map(x := inputs[0])
        return replace(x, shape=Shape(1, 1 + x.shape.pixels, x.shape.channels), grid=x.shape.extent)

    def parameters(self, x: Tensor) -> list[Parameter]:
        return [
            Parameter("class_token", (1, x.shape.channels), "table"),
            Parameter("positions", (1 + x.shape.pixels, x.shape.channels), "table"),
        ]

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, class_token, positions = arrays
        first = context.xp.broadcast_to(class_token, (len(x), 1, 1, x.shape[3]))
        y = context.xp.concatenate([first, x.reshape(len(x), 1, -1, x.shape[3])], axis=2)

        def backward(dy: Array) -> list[Array]:
            d_positions = dy.sum(axis=(0, 1))
            return [dy[:, :, 1:].reshape(x.shape), d_positions[:1], d_positions]

        return y + positions, backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        (class_token, positions), channels = writer.parameters(), writer.inputs[0].shape.channels
        row = writer.node("Reshape", writer.input(), [0, channels, -1], part="row")
        patches = writer.node("Transpose", row, perm=[0, 2, 1], part="patches")
        batch = writer.node("Shape", patches, end=1, part="batch")
        shape = writer.node("Concat", batch, [1, channels], axis=0, part="shape")
        first = writer.node("Expand", class_token, shape, part="first")
        joined = writer.node("Concat", first, patches, axis=1, part="joined")
        placed = writer.node("Add", joined, positions, part="placed")
        columns = writer.node("Transpose", placed, perm=[0, 2, 1], part="columns")
        return writer.node("Unsqueeze", columns, [2])


@dataclass(frozen=True)
class DotProductAttention(Op):
    """Its input's channels are the queries, then the keys, then the values, each head by head."""

    heads: int

    def output(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        shape = x.shape._replace(channels=x.shape.channels // 3)
        # Every element now sees everything, so no later window widens the field.
        return replace(x, shape=shape, field=x.whole_field, jump=(0, 0))

    def macs(self, x: Tensor, y: Tensor) -> int:
        return 2 * y.shape.pixels * y.shape.size

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        (x,), xp, depth = arrays, context.xp, arrays[0].shape[3] // 3 // self.heads
        # Each is images x heads x tokens x depth.
        query, key, value = x.reshape(len(x), -1, 3, self.heads, depth).transpose(2, 0, 3, 1, 4)
        scores = query @ key.transpose(0, 1, 3, 2) * depth**-0.5
        shares = xp.exp(scores - scores.max(axis=3, keepdims=True))
        shares /= shares.sum(axis=3, keepdims=True)

        def backward(dy: Array) -> list[Array]:
            d_mixed = dy.reshape(len(x), -1, self.heads, depth).transpose(0, 2, 1, 3)
            d_shares = d_mixed @ value.transpose(0, 1, 3, 2)
            d_scores = shares * (d_shares - (d_shares * shares).sum(axis=3, keepdims=True))
            d_query = d_scores @ key * depth**-0.5
            d_key = d_scores.transpose(0, 1, 3, 2) @ query * depth**-0.5
            d_value = shares.transpose(0, 1, 3, 2) @ d_mixed
            return [xp.stack([d_query, d_key, d_value]).transpose(1, 3, 0, 2, 4).reshape(x.shape)]

        return (shares @ value).transpose(0, 2, 1, 3).reshape(*x.shape[:3], -1), backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        height, width, channels = writer.inputs[0].shape
        depth = channels // 3 // self.heads
        shape = [0, 3 * self.heads, depth, height * width]
        by_head = writer.node("Reshape", writer.input(), shape, part="heads")
        query, key, value = (
            writer.node("Slice", by_head, [n * self.heads], [(n + 1) * self.heads], [1], part=name)
            for n, name in enumerate(("query", "key", "value"))
        )
        query, value = (
            writer.node("Transpose", it, perm=[0, 1, 3, 2], part=name)
            for it, name in ((query, "queries"), (value, "values"))
        )
        scores = writer.node("MatMul", query, key, part="scores")
        scaled = writer.node("Mul", scores, depth**-0.5, part="scaled")
        shares = writer.node("Softmax", scaled, axis=-1, part="shares")
        mixed = writer.node("MatMul", shares, value, part="mixed")
        columns = writer.node("Transpose", mixed, perm=[0, 1, 3, 2], part="columns")
        return writer.node("Reshape", columns, [0, channels // 3, height, width])


@dataclass(frozen=True)
class Attention(Op):
    """Self-attention among pixels or tokens, as PyTorch's MultiheadAttention computes it."""

    heads: int

    kind = "attention"

    def parts(self, x: Shape) -> dict[str, Op]:
        if x.channels % self.heads:
            raise CnnError(f"{self.heads} heads cannot share its {x.channels} channels equally")
        mix = DotProductAttention(self.heads)
        return {"qkv": Conv(3 * x.channels, 1), "mix": mix, "out": Conv(x.channels, 1)}


@dataclass(frozen=True)
class SummariseTokens(Resample):
    """The class token, the mean of the others, or both, as a row."""

    mode: str

    def output(self, *inputs: Tensor) -> Tensor:
        (x,) = inputs
        if x.flat or x.shape.height > 1 or x.shape.width < 2:
            raise CnnError("it needs a row of tokens", "Put tokens before it.")
        shape = x.shape._replace(width=2 if self.mode == "both" else 1)
        return Tensor(shape, False, x.whole_field, (0, 0))

    def mixtures(self, x: Shape) -> tuple[Mixture, Mixture]:
        first, mean = {0: 1.0}, dict.fromkeys(range(1, x.width), 1 / (x.width - 1))
        return [first], {"class": [first], "mean": [mean], "both": [first, mean]}[self.mode]


@dataclass(frozen=True)
class TokenPool(Op):
    mode: str = "class"

    kind, choices = "token_pool", ("class", "mean", "both")

    def parts(self, x: Shape) -> dict[str, Op]:
        parts = {"row": SummariseTokens(self.mode), "flat": Flatten()}
        # Flattening is channel first, which leaves the two vectors' values in turns.
        order = (*range(0, 2 * x.channels, 2), *range(1, 2 * x.channels, 2))
        return parts | {"order": Select(order)} if self.mode == "both" else parts

    def to_onnx(self, writer: OnnxWriter) -> str:
        def mean(start: int, stop: int, name: str) -> str:
            tokens = writer.node("Slice", writer.input(), [start], [stop], [3], part=f"{name}_of")
            part = name if self.mode == "both" else ""
            return writer.node("ReduceMean", tokens, axes=[2, 3], keepdims=0, part=part)

        spans = {"class": (0, 1), "mean": (1, writer.inputs[0].shape.width)}
        if self.mode != "both":
            return mean(*spans[self.mode], self.mode)
        return writer.node("Concat", *(mean(*span, name) for name, span in spans.items()), axis=1)
