"""Dropout. Its random numbers are a hash of the step's key and the element's place.

So every back end drops the same elements, and the backward pass needs no stored mask. An element's
place is counted channel first, which flattening does not change.
"""

from dataclasses import dataclass
from typing import Any

from cnn_cli.graph.ops.base import Array, Backward, Context, OnnxWriter, Op


@dataclass(frozen=True)
class Dropout(Op):
    p: float = 0.5

    kind = "dropout"

    @property
    def threshold(self) -> int:
        """Elements that `draw` less than this are dropped."""
        return round(self.p * 2**24)

    def reference(self, context: Context, *arrays: Array) -> tuple[Array, Backward]:
        (x,) = arrays
        if not context.training:
            return x, lambda dy: [dy]
        count, height, width, channels = x.shape
        places = context.xp.arange(x.size, dtype="uint32").reshape(count, channels, height, width)
        drawn = draw(places, context.random_key ^ salt(context.node_number))
        mask = (drawn.transpose(0, 2, 3, 1) >= self.threshold).astype(x.dtype) / (1 - self.p)
        return x * mask, lambda dy: [dy * mask]

    def to_onnx(self, writer: OnnxWriter) -> str:
        return writer.node("Dropout", writer.input(), float(self.p))


def draw(place: Any, key: Any) -> Any:
    """A uniform whole number of 24 bits, from unsigned 32-bit values."""
    mixed = place * 0x61C88647 + key
    mixed = (mixed ^ (mixed >> 16)) * 0x21F0AAAD
    mixed = (mixed ^ (mixed >> 15)) * 0x735A2D97
    return mixed >> 8


def salt(node_number: int) -> int:
    """What a node XORs into the step's key, so that no two nodes drop the same elements."""
    return (node_number + 1) * 0x2C1B3C6D % 2**31
