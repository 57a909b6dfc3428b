"""Batch norm, layer norm, and a plain gain."""

from dataclasses import dataclass

from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op
from cnn_cli.graph.tensors import Parameter, Tensor


@dataclass(frozen=True)
class BatchNorm(Op):
    eps: float = 1e-5

    kind = "bn"

    def parameters(self, x: Tensor) -> list[Parameter]:
        shape = (x.shape.channels,)
        return [
            Parameter("weight", shape, "gain"),
            Parameter("bias", shape, "bias"),
            Parameter("running_mean", shape, "mean"),
            Parameter("running_var", shape, "variance"),
        ]

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        """In training it also updates the running statistics, in place."""
        x, gain, bias, running_mean, running_variance = arrays
        axes, count = (0, 1, 2), x.size // x.shape[3]
        mean, variance = running_mean, running_variance
        if context.training:
            mean, variance = x.mean(axis=axes), x.var(axis=axes)
            unbiased = variance * count / max(count - 1, 1)
            running_mean += context.norm_momentum * (mean - running_mean)
            running_variance += context.norm_momentum * (unbiased - running_variance)
        inverse = 1 / context.xp.sqrt(variance + self.eps)
        standard = (x - mean) * inverse

        def backward(dy: Array) -> list[Array]:
            d_gain, d_bias = (dy * standard).sum(axis=axes), dy.sum(axis=axes)
            # Only the batch's own statistics depend on x.
            through_statistics = (d_bias + standard * d_gain) / count if context.training else 0
            return [gain * inverse * (dy - through_statistics), d_gain, d_bias]

        return standard * gain + bias, backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        inputs = writer.input(), *writer.parameters()
        return writer.node("BatchNormalization", *inputs, epsilon=float(self.eps))


@dataclass(frozen=True)
class LayerNorm(Op):
    """Over each pixel's channels."""

    eps: float = 1e-6

    kind = "ln"

    def parameters(self, x: Tensor) -> list[Parameter]:
        return BatchNorm().parameters(x)[:2]

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, gain, bias = arrays
        inverse = 1 / context.xp.sqrt(x.var(axis=3, keepdims=True) + self.eps)
        standard = (x - x.mean(axis=3, keepdims=True)) * inverse

        def backward(dy: Array) -> list[Array]:
            dz = dy * gain
            along = standard * (dz * standard).mean(axis=3, keepdims=True)
            dx = inverse * (dz - dz.mean(axis=3, keepdims=True) - along)
            return [dx, (dy * standard).sum(axis=(0, 1, 2)), dy.sum(axis=(0, 1, 2))]

        return standard * gain + bias, backward

    def to_onnx(self, writer: OnnxWriter) -> str:
        weights, eps = writer.parameters(), float(self.eps)
        if writer.inputs[0].flat:
            return writer.node("LayerNormalization", writer.input(), *weights, epsilon=eps)
        last = writer.node("Transpose", writer.input(), perm=[0, 2, 3, 1], part="channels_last")
        normed = writer.node("LayerNormalization", last, *weights, epsilon=eps, part="normed")
        return writer.node("Transpose", normed, perm=[0, 3, 1, 2])


@dataclass(frozen=True)
class Scale(Op):
    """A learned gain for each channel, which starts at `init`."""

    init: float = 1

    kind = "scale"

    def parameters(self, x: Tensor) -> list[Parameter]:
        return BatchNorm().parameters(x)[:1]

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        x, gain = arrays
        return x * gain, lambda dy: [dy * gain, (dy * x).sum(axis=(0, 1, 2))]

    def to_onnx(self, writer: OnnxWriter) -> str:
        (gain,) = writer.parameters()
        if not writer.inputs[0].flat:
            gain = writer.node("Reshape", gain, [-1, 1, 1], part="gain")
        return writer.node("Mul", writer.input(), gain)
