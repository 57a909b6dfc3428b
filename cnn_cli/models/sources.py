"""The model that a MODEL argument names."""

import os
from collections.abc import Callable
from pathlib import Path

from cnn_cli.errors import UsageError
from cnn_cli.geometry import Pair
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Shape
from cnn_cli.models.file import load_model
from cnn_cli.models.model import Model
from cnn_cli.models.onnx_overrides import NO_OVERRIDES, OnnxOverrides
from cnn_cli.models.pretrained import PRETRAINED, USUAL_EXTENT, load_pretrained, pretrained_network
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve, usual_problem
from cnn_cli.nn.published import PRESETS
from cnn_cli.progress import Notify


def open_model(name: str, notify: Notify, overrides: OnnxOverrides = NO_OVERRIDES) -> Model:
    """A pretrained network, a model file or an ONNX file. `./resnet18` is a file."""
    if name in PRETRAINED:
        overrides._replace(size=None).refuse(name)
        return overrides.applied_to(load_pretrained(name, notify, _extent(name, overrides.size)))
    if is_onnx(Path(name)):
        from cnn_cli.models.onnx.importing import load_onnx

        return load_onnx(name, notify, overrides)
    model = load_model(name)
    overrides.refuse(name)
    return overrides.applied_to(model)


def is_preset(name: str) -> bool:
    return name in PRETRAINED or (name.lower() in PRESETS and not os.path.exists(name))


def preset_network(name: str, size: tuple[int, ...] | None, classes: int | None) -> Graph:
    """What is not given is as published. Nothing is fetched."""
    usual, usual_classes = usual_problem(name)
    shape = Shape(*(*size, usual.channels)[:3]) if size else usual
    if name in PRETRAINED and not classes:
        return pretrained_network(name, shape)
    return build(resolve(name, shape), shape, classes or usual_classes)


def open_network(
    name: str, size: tuple[int, ...] | None, option: str, notify: Callable[[str], None]
) -> Graph:
    """A file's layers alone. `size` is the input's, as given with `option`."""
    if is_onnx(Path(name)):
        from cnn_cli.models.onnx.importing import load_network

        return load_network(name, size, option, notify)
    if size:
        raise UsageError(f"{option} does not go with {name}, which has its own input size")
    return load_model(name).network


def _extent(name: str, size: tuple[int, ...] | None) -> Pair:
    height, width, *channels = size or USUAL_EXTENT
    if channels not in ([], [3]):
        raise UsageError(f"{name} takes 3 channels, not {channels[0]}")
    return height, width


def files_of(name: str) -> set[Path]:
    """The user's files that `open_model` reads."""
    if name in PRETRAINED:
        return set()
    if not is_onnx(path := Path(name)):
        return {path}
    from cnn_cli.models.onnx.file import OnnxFile

    return {path, *OnnxFile(path).data_files()}


def is_onnx(path: Path) -> bool:
    """By its first bytes, or else by its suffix."""
    # Looking at the start of a pipe would use it up.
    if not os.path.isfile(path) or not os.access(path, os.R_OK):
        return path.suffix.lower() == ".onnx"
    with path.open("rb") as stream:
        start = stream.read(9)
    # A safetensors file opens with a 64-bit length and then JSON; ONNX with the tag of its version.
    if start[4:] == b"\0\0\0\0{":
        return False
    return start.startswith(b"\x08") or path.suffix.lower() == ".onnx"
