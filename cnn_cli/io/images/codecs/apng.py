"""Animated PNG. Its frames are composited here, because Pillow would cut 16 bits to 8."""

import struct
from dataclasses import replace
from typing import NamedTuple

import numpy as np

from cnn_cli.io.files.contents import FileOrBytes
from cnn_cli.io.images.codecs import via_vips
from cnn_cli.io.images.codecs.png_chunks import SIGNATURE, chunk, read_chunks
from cnn_cli.io.images.picture import Picture, check_size, white
from cnn_cli.io.images.rows import whole

CONTROL = struct.Struct(">5I2H2B")
_CLEAR, _RESTORE = 1, 2


class Control(NamedTuple):
    """An fcTL chunk: a frame's position and delay, and how it is blended and then removed."""

    sequence: int
    width: int
    height: int
    left: int = 0
    top: int = 0
    ticks: int = 0
    ticks_per_second: int = 1000
    disposal: int = 0
    blends: int = 0


def animate(still: Picture, file: FileOrBytes, max_pixels: int, first_only: bool) -> Picture:
    """`still` is the same file, decoded as an ordinary PNG."""
    shared: dict[bytes, bytes] = {}
    patches: list[tuple[Control, list[bytes]]] = []
    for kind, body in read_chunks(file):
        if kind == b"fcTL":
            patches.append((Control(*CONTROL.unpack(body)), []))
        elif kind not in (b"IDAT", b"fdAT"):
            shared[kind] = body
        elif patches:
            patches[-1][1].append(chunk(b"IDAT", body[4:] if kind == b"fdAT" else body))
    count, plays = struct.unpack(">II", shared[b"acTL"])
    if not 0 < count <= len(patches):
        raise ValueError("some of its frames are missing")
    patches = patches[:1] if first_only else patches
    height, width, channels = still.pixels.shape
    check_size(height, width, len(patches), max_pixels)
    canvas = np.zeros((height, width, channels + (not still.has_alpha)), still.pixels.dtype)
    frames = []
    for control, data in patches:
        place = canvas[control.top :, control.left :][: control.height, : control.width]
        if place.shape[:2] != (control.height, control.width):
            raise ValueError("a frame lies outside the picture")
        before, patch = place.copy(), _decode(control, data, shared, max_pixels)
        place[..., -1] = white(canvas.dtype)
        place[..., :channels] = patch
        if control.blends and still.has_alpha:
            place[...] = _over(patch, before)
        frames.append(canvas.copy())
        if control.disposal in (_CLEAR, _RESTORE):
            place[...] = before if control.disposal == _RESTORE else 0
    has_alpha = still.has_alpha or not all(frame[..., -1].all() for frame in frames)
    return replace(
        still,
        frames=frames if has_alpha else [frame[..., :-1] for frame in frames],
        has_alpha=has_alpha,
        delays=tuple(round(1000 * c.ticks / (c.ticks_per_second or 100)) for c, _ in patches),
        plays=plays,
    )


def _decode(
    control: Control, data: list[bytes], shared: dict[bytes, bytes], max_pixels: int
) -> np.ndarray:
    header = struct.pack(">II", control.width, control.height) + shared[b"IHDR"][8:]
    palette = [chunk(kind, shared[kind]) for kind in (b"PLTE", b"tRNS") if kind in shared]
    png = b"".join([SIGNATURE, chunk(b"IHDR", header), *palette, *data, chunk(b"IEND")])
    return whole(via_vips.read(png, max_pixels, "pngload").pixels)


def _over(front: np.ndarray, back: np.ndarray) -> np.ndarray:
    opaque = white(front.dtype)
    near = front[..., -1:] / opaque
    far = back[..., -1:] / opaque * (1 - near)
    mixed = (front[..., :-1] * near + back[..., :-1] * far) / np.maximum(near + far, 1e-30)
    return np.rint(np.concatenate([mixed, (near + far) * opaque], axis=2))
