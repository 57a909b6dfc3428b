"""The losses that a task may ask a back end for."""

from dataclasses import dataclass
from typing import Any

from cnn_cli.graph.ops.base import Array


@dataclass(frozen=True)
class Loss:
    def reference(self, xp: Any, outputs: Array, targets: Array) -> tuple[Array, Array, Array]:
        """For NxHxWxC outputs: each sample's loss and accuracy, and the mean loss's gradient."""
        raise NotImplementedError(f"{self} has no reference")


@dataclass(frozen=True)
class CrossEntropy(Loss):
    """Of the softmax. A target is the int32 number of a class."""

    smoothing: float = 0

    def reference(self, xp: Any, outputs: Array, targets: Array) -> tuple[Array, Array, Array]:
        logits = outputs.reshape(len(outputs), -1)
        classes, logs = logits.shape[1], log_softmax(xp, logits)
        right = (targets[:, None] == xp.arange(classes)).astype(logits.dtype)
        wanted = right * (1 - self.smoothing) + self.smoothing / classes
        gradient = (xp.exp(logs) - wanted) / len(logits)
        hits = (logits.argmax(axis=1) == targets).astype(logits.dtype)
        return -(wanted * logs).sum(axis=1), hits, gradient.reshape(outputs.shape)


def log_softmax(xp: Any, logits: Array) -> Array:
    shifted = logits - logits.max(axis=1, keepdims=True)
    return shifted - xp.log(xp.exp(shifted).sum(axis=1, keepdims=True))
