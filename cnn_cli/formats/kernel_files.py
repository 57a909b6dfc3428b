"""Weights from a file: a text matrix, JSON, .npy, or a libvips .mat."""

import json
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnn_cli.errors import CnnError
from cnn_cli.formats import arrays, text
from cnn_cli.formats.inputs import read_file
from cnn_cli.geometry import by

_LAYOUTS = {
    ("oihw", 3): ((0, 1, 2), "channels, height, width"),
    ("hwio", 3): ((2, 0, 1), "height, width, channels"),
    ("oihw", 4): ((0, 1, 2, 3), "filters, channels, height, width"),
    ("hwio", 4): ((3, 2, 0, 1), "height, width, channels, filters"),
}


class Stored(NamedTuple):
    weights: np.ndarray
    """HxW, or [filters, channels, height, width]."""
    offset: float = 0
    note: str = ""
    """How a file that could be read in two ways was read."""


def from_matrix(matrix: np.ndarray) -> np.ndarray:
    """The weights that an HxWxC text matrix stands for: with channels, it is one filter."""
    return matrix[..., 0] if matrix.shape[2] == 1 else matrix.transpose(2, 0, 1)[None]


def read_kernel_file(path: Path, layout: str) -> Stored:
    data, name = read_file(path), str(path)
    if data.startswith(arrays.SIGNATURE) or path.suffix.lower() == ".npy":
        return _from_array(arrays.read_array(data, name), name, layout)
    contents = text.decode(data, name)
    if path.suffix.lower() == ".json":
        return _from_array(_from_json(contents, name), name, layout)
    if path.suffix.lower() == ".mat":
        return _from_vips(contents, name)
    return Stored(from_matrix(text.parse_file(contents, name)))


def _from_array(array: np.ndarray, name: str, layout: str) -> Stored:
    array = array.astype(np.float64)
    if array.ndim <= 2:
        return Stored(np.atleast_2d(array))
    if array.ndim > 4:
        raise CnnError(f"{name} is {array.ndim}-D ({by(array.shape)})", "A kernel is 2-D or 4-D.")
    axes, meaning = _LAYOUTS[layout, array.ndim]
    weights = array.transpose(axes)
    note = f"read {name}, {by(array.shape)}, as [{meaning}]; --layout changes that"
    return Stored(weights if array.ndim == 4 else weights[None], note=note)


def _from_json(contents: str, name: str) -> np.ndarray:
    hint = "A kernel is a list of rows of equal length: [[0, 1], [1, 0]]."
    try:
        array = np.array(json.loads(contents), np.float64)
    except json.JSONDecodeError as error:
        raise CnnError(f"{name}, line {error.lineno}: not JSON ({error.msg})", hint) from error
    except (ValueError, TypeError, OverflowError, RecursionError) as error:
        raise CnnError(f"{name} is not a grid of numbers", hint) from error
    if not array.size:
        raise CnnError(f"{name} has no numbers", hint)
    return array


def _from_vips(contents: str, name: str) -> Stored:
    if contents.startswith("MATLAB"):
        raise CnnError(f"{name} is MATLAB's .mat, not libvips's", "Export it with writematrix.")
    lines = contents.splitlines()
    first = next((index for index, line in enumerate(lines) if line.partition("#")[0].strip()), 0)
    header: list[float] = text.parse_file("\n".join(lines[: first + 1]), name).ravel().tolist()
    # Blank lines stand in for the header, so that errors give true line numbers.
    weights = text.parse_file("\n" * (first + 1) + "\n".join(lines[first + 1 :]), name)[..., 0]
    if len(header) > 4 or header[:2] != list(weights.shape[::-1]):
        raise CnnError(
            f"{name}: its first line does not fit its {by(weights.shape)} weights",
            "A libvips matrix starts with: width height [scale [offset]].",
        )
    scale, offset = [*header[2:], *[1.0, 0.0][len(header) - 2 :]]
    if not scale:
        raise CnnError(f"{name}: its scale is 0")
    return Stored(weights / scale, offset)
