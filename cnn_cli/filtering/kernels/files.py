"""Weights from a file: a text matrix, JSON, .npy, or a libvips .mat."""

import json
import re
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.geometry import format_shape
from cnn_cli.io.files.contents import read_at_most
from cnn_cli.io.files.inputs import open_input
from cnn_cli.io.matrices import npy, text

MOST_JSON_BYTES = 16_000_000
_LAYOUTS = {
    ("oihw", 3): ((0, 1, 2), "channels, height, width"),
    ("hwio", 3): ((2, 0, 1), "height, width, channels"),
    ("oihw", 4): ((0, 1, 2, 3), "filters, channels, height, width"),
    ("hwio", 4): ((3, 2, 0, 1), "height, width, channels, filters"),
}


class KernelFile(NamedTuple):
    weights: np.ndarray
    """HxW, or [filters, channels, height, width]."""
    offset: float = 0
    note: str = ""
    """For the user: the order of axes that was assumed, if the file has more than two."""


def from_matrix(matrix: np.ndarray) -> np.ndarray:
    """The weights that an HxWxC text matrix stands for: with channels, it is one filter."""
    return matrix[..., 0] if matrix.shape[2] == 1 else matrix.transpose(2, 0, 1)[None]


def read_kernel_file(path: Path, layout: str) -> KernelFile:
    name, suffix = str(path), path.suffix.lower()
    limit = MOST_JSON_BYTES if suffix == ".json" else text.MOST_BYTES
    with open_input(path, suggests=True) as stream:
        data = read_at_most(stream, limit + 1)
    if len(data) > limit:
        raise CnnError(f"{name} is too large for a kernel: the limit is {limit:,} bytes")
    if data.startswith(npy.SIGNATURE) or suffix == ".npy":
        return from_array(npy.read_array(data, name), name, layout)
    if data.startswith(b"MATLAB"):
        raise CnnError(f"{name} is MATLAB's .mat, not libvips's", "Export it with writematrix.")
    try:
        source = text.decode(data, name)
    except CnnError as error:
        raise CnnError(error.message, "A kernel is a UTF-8 matrix, such as CSV, or .npy.") from None
    if suffix == ".json":
        return from_array(_from_json(source, name), name, layout)
    if suffix == ".mat":
        return _from_vips(source, name)
    return KernelFile(from_matrix(text.parse_file(source, name)))


def from_array(array: np.ndarray, name: str, layout: str) -> KernelFile:
    if array.size > text.MOST_VALUES:
        raise CnnError(f"{name} has more than {text.MOST_VALUES:,} weights")
    array = array.astype(np.float64)
    if array.ndim <= 2:
        return KernelFile(np.atleast_2d(array))
    if array.ndim > 4:
        raise CnnError(
            f"{name} is {array.ndim}-D ({format_shape(array.shape)})", "A kernel is 2-D or 4-D."
        )
    axes, meaning = _LAYOUTS[layout, array.ndim]
    weights = array.transpose(axes)
    note = f"read {name}, {format_shape(array.shape)}, as [{meaning}]; --layout changes that"
    return KernelFile(weights if array.ndim == 4 else weights[None], note=note)


def _from_json(source: str, name: str) -> np.ndarray:
    hint = "A kernel is a list of rows of equal length: [[0, 1], [1, 0]]."
    text.check_limit(name, source.count("["), text.MOST_ROWS, "rows")
    try:
        rows = json.loads(source, parse_int=float)
        # NumPy would silently convert these to numbers.
        if any(word in source for word in ("null", "true", "false")):
            raise ValueError
        array = np.array(rows, np.float64)
    except json.JSONDecodeError as error:
        raise CnnError(f"{name}, line {error.lineno}: not JSON ({error.msg})", hint) from error
    except (ValueError, TypeError, RecursionError) as error:
        raise CnnError(f"{name} is not a grid of numbers", hint) from error
    if not array.size:
        raise CnnError(f"{name} has no numbers", hint)
    return array


def _from_vips(source: str, name: str) -> KernelFile:
    first = re.search(r"(?:\A|(?<=[\r\n]))[ \t]*+[^\s#][^\r\n]*", source)
    start, end = first.span() if first else (0, 0)
    header: list[float] = text.parse_file(source[:end], name).ravel().tolist()
    # The header is replaced by a comment, so that errors give the file's own line numbers.
    matrix = text.parse_file(f"{source[:start]}#{source[end:]}", name)
    height, width, channels = matrix.shape
    if len(header) > 4 or header[:2] != [width, height] or channels > 1:
        raise CnnError(
            f"{name}: its first line does not fit its {height}x{width} weights",
            "A libvips matrix starts with: width height [scale [offset]].",
        )
    scale, offset = [*header[2:], *[1.0, 0.0][len(header) - 2 :]]
    if not scale or not np.isfinite(header).all():
        raise CnnError(f"{name}: its scale is {scale:g} and its offset {offset:g}")
    return KernelFile(matrix[..., 0] / scale, offset)
