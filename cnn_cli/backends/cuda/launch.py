"""A kernel launch, described without Triton or a device."""

from typing import Any, NamedTuple

import numpy as np

from cnn_cli.geometry import Axis

BFLOAT16 = np.uint16
"""NumPy has no such type, and only kernels look inside these arrays."""

_TYPES = {
    "float32": "fp32",
    "uint16": "bf16",
    "int8": "i8",
    "uint8": "u8",
    "int32": "i32",
    "uint32": "u32",
}


class Card(NamedTuple):
    capability: int
    """90 for sm_90."""
    processors: int
    shared_bytes: int
    """The most shared memory that one program may have."""


class Slide(NamedTuple):
    """A window along one axis: tap t of output o reads (o * step + start + t * gap) / divisor."""

    inputs: int
    outputs: int
    taps: int
    step: int
    start: int
    gap: int
    divisor: int

    @classmethod
    def along(cls, axis: Axis, inputs: int, outputs: int) -> "Slide":
        return cls(inputs, outputs, axis.size, axis.stride, -axis.before, axis.dilation, 1)

    def backwards(self) -> "Slide":
        """From each input to the outputs that it reaches."""
        return Slide(self.outputs, self.inputs, self.taps, 1, -self.start, -self.gap, self.step)


class PixelTiles(NamedTuple):
    """A program takes `rows` pixels, and goes through all their channels, `lanes` at a time."""

    pixels: int
    channels: int
    pitch: int
    rows: int
    lanes: int


class Heads(NamedTuple):
    """Attention's sizes. A tile is `rows` tokens by `lanes` of a head's `depth` channels."""

    heads: int
    tokens: int
    depth: int
    x_pitch: int
    y_pitch: int
    rows: int
    lanes: int


class Variant(NamedTuple):
    """What a kernel is compiled for."""

    kernel: str
    types: tuple[tuple[str, str], ...]
    constants: tuple[tuple[str, Any], ...]
    warps: int
    stages: int


class Launch(NamedTuple):
    kernel: str
    grid: tuple[int, ...]
    arguments: dict[str, Any]
    """Arrays that start on a multiple of 16 bytes, NumPy scalars, and compile-time constants."""
    warps: int = 4
    stages: int = 1
    aside: bool = False
    """Later launches do not wait for this one, until one `joins`."""
    joins: bool = False

    @property
    def variant(self) -> Variant:
        given = {name: it for name, it in self.arguments.items() if hasattr(it, "dtype")}
        types = tuple(
            (name, "*" * (not isinstance(it, np.generic)) + _TYPES[it.dtype.name])
            for name, it in given.items()
        )
        constants = tuple(item for item in self.arguments.items() if item[0] not in given)
        return Variant(self.kernel, types, constants, self.warps, self.stages)


def count_of(total: int, each: int) -> int:
    return -(-total // each)


def power_of_two(least: int) -> int:
    return 1 << (least - 1).bit_length()


def pitch_of(channels: int) -> int:
    return count_of(channels, 8) * 8


def with_pitch(places: np.ndarray) -> np.ndarray:
    """Pixels x channels of indices as a flat map, with -1 in its spare channels."""
    spare = pitch_of(places.shape[1]) - places.shape[1]
    return np.pad(places.astype(np.int32), [(0, 0), (0, spare)], constant_values=-1).ravel()


def elementwise(kernel: str, size: int, **arguments: Any) -> Launch:
    block = 1024 if size >= 2**17 else 256
    return Launch(kernel, (count_of(size, block),), arguments | {"SIZE": size, "BLOCK": block})


def by_pixel(kernel: str, card: Card, pixels: int, pitch: int, **arguments: Any) -> Launch:
    """Programs take turns over the pixels, each thread reading 16 or 32 bytes at a time."""
    large = pixels * pitch >= 8192 * card.processors
    warps, programs, each = 4, 8 * card.processors, 16 if large else 8
    # Programs queue to add their sums to the same few addresses, so use few, wide ones.
    if large and kernel in ("channel_sums", "norm_gradients"):
        warps, programs = 16, card.processors
    elif kernel in ("channel_sums", "norm_gradients") or arguments.get("d_bias") is not None:
        warps, programs, each = 16, (2 if large else 1) * card.processors, 8
    lanes = min(power_of_two(pitch), 128)
    columns, rows = count_of(pitch, lanes), 32 * warps * each // lanes
    turns = count_of(count_of(pixels, rows) * columns, programs)
    constants = {"PITCH": pitch, "ROWS": rows, "LANES": lanes, "TURNS": turns}
    return Launch(kernel, (count_of(pixels, rows * turns), columns), arguments | constants, warps)
