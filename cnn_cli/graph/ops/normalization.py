"""Batch norm."""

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
