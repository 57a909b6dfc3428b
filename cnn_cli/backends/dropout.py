"""Dropout's random numbers: a hash of the step's key and the element's place.

Every back end drops the same elements, and the backward pass needs no stored mask. An element's
place is counted channel first, which flattening does not change.
"""

from typing import Any

from cnn_cli.nn.ops import Drop

DRAW_BITS = 24


def draw(place: Any, key: Any) -> Any:
    """A uniform whole number of DRAW_BITS bits, from unsigned 32-bit values."""
    mixed = place * 0x61C88647 + key
    mixed = (mixed ^ (mixed >> 16)) * 0x21F0AAAD
    mixed = (mixed ^ (mixed >> 15)) * 0x735A2D97
    return mixed >> 8


def threshold(op: Drop) -> int:
    """Elements that draw less than this are dropped."""
    return round(op.rate * 2**DRAW_BITS)


def salt(op: Drop) -> int:
    """What this layer XORs into the step's key."""
    return (op.stream + 1) * 0x2C1B3C6D % 2**31
