"""Limits on an ONNX file's parts, checked on its bytes.

Protobuf has no such limits, and makes a hundred bytes or more of each two-byte empty message.
"""

from collections import Counter
from collections.abc import Iterator
from typing import Any

from google.protobuf.message import DecodeError
from onnx import GraphProto, ModelProto

from cnn_cli.errors import CnnError

MAX_NODES = 10_000
MAX_ARRAYS = 100_000
MAX_FIELDS = 1_000_000
"""Names, attributes, sides of shapes and the like, at any depth. An array's values are one."""

_LIMITS = {
    GraphProto.DESCRIPTOR.fields_by_name[name]: limit
    for name, limit in {
        "node": (MAX_NODES, "nodes"),
        **dict.fromkeys(("initializer", "sparse_initializer"), (MAX_ARRAYS, "arrays")),
        **dict.fromkeys(("input", "output", "value_info"), (MAX_ARRAYS, "arrays")),
    }.items()
}
# The wire types of https://protobuf.dev/programming-guides/encoding/
_VARINT, _WITH_LENGTH, _FIXED_BYTES = 0, 2, {1: 8, 5: 4}


def check_counts(data: bytes) -> None:
    counts, total = Counter[Any](), 0
    messages: list[tuple[Any, int, int]] = [(ModelProto.DESCRIPTOR, 0, len(data))]
    while messages:
        kind, *span = messages.pop()
        for number, start, end in _fields(data, *span):
            total += 1
            field = kind.fields_by_number.get(number)
            if field and field.message_type and start < end:
                messages.append((field.message_type, start, end))
            elif field and field.type == field.TYPE_INT64 and field.name != "int64_data":
                # A packed list, such as a shape, may hold a number in each byte.
                total += end - start
            if field in _LIMITS:
                counts[field] += 1
                if counts[field] > _LIMITS[field][0]:
                    raise CnnError("it has more than {:,} {}".format(*_LIMITS[field]))
            if total > MAX_FIELDS:
                raise CnnError(f"it has more than {MAX_FIELDS:,} names, attributes and other parts")


def _fields(data: bytes, at: int, end: int) -> Iterator[tuple[int, int, int]]:
    """Each field's number, and the span of its contents: empty unless it states a length."""
    while at < end:
        tag, at = _varint(data, at, end)
        wire_type, length = tag & 7, 0
        if wire_type == _WITH_LENGTH:
            length, at = _varint(data, at, end)
        elif wire_type == _VARINT:
            _, at = _varint(data, at, end)
        elif wire_type in _FIXED_BYTES:
            at += _FIXED_BYTES[wire_type]
        else:
            raise DecodeError
        if at + length > end:
            raise DecodeError
        yield tag >> 3, at, at + length
        at += length


def _varint(data: bytes, at: int, end: int) -> tuple[int, int]:
    """A number of seven bits a byte, lowest first, and where it ends."""
    value = shift = 0
    while at < end and shift < 70:
        byte = data[at]
        value, shift, at = value | (byte & 127) << shift, shift + 7, at + 1
        if byte < 128:
            return value, at
    raise DecodeError
