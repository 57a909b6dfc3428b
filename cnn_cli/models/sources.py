"""The model that a MODEL argument names."""

import os
from pathlib import Path

from cnn_cli.errors import UsageError
from cnn_cli.graph.graph import Graph
from cnn_cli.models.file import load_model
from cnn_cli.models.model import Model
from cnn_cli.models.onnx_overrides import NO_OVERRIDES, OnnxOverrides
from cnn_cli.models.pretrained import PRETRAINED, load_pretrained, pretrained_network
from cnn_cli.progress import Notify


def open_model(name: str, notify: Notify, overrides: OnnxOverrides = NO_OVERRIDES) -> Model:
    """A pretrained network, a model file or an ONNX file. `./resnet18` is a file."""
    if name in PRETRAINED:
        overrides.refuse(name)
        return overrides.applied_to(load_pretrained(name, notify))
    if is_onnx(Path(name)):
        from cnn_cli.models.onnx.importing import load_onnx

        return load_onnx(name, notify, overrides)
    model = load_model(name)
    overrides.refuse(name)
    return overrides.applied_to(model)


def open_network(name: str, size: tuple[int, ...] | None, option: str) -> Graph:
    """The layers alone, with nothing fetched. `size` is the input's, as given with `option`."""
    if name not in PRETRAINED and is_onnx(Path(name)):
        from cnn_cli.models.onnx.importing import load_network

        return load_network(name, size, option)
    if size:
        raise UsageError(f"{option} does not go with {name}, which has its own input size")
    if name in PRETRAINED:
        return pretrained_network(name)
    return load_model(name).network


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
