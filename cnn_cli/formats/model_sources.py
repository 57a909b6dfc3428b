"""The model that a MODEL argument names."""

from pathlib import Path

from cnn_cli.formats.models import Model, load_model
from cnn_cli.formats.pretrained import PRETRAINED, load_pretrained
from cnn_cli.formats.supplied import NOTHING, Supplied
from cnn_cli.progress import Tell


def open_model(name: str, tell: Tell, supplied: Supplied = NOTHING) -> Model:
    """A pretrained network, a model file or an ONNX file. `./resnet18` is a file."""
    if name in PRETRAINED:
        supplied.refuse(name)
        return load_pretrained(name, tell)
    model = load_model(name)
    supplied.refuse(name)
    return model


def is_onnx(path: Path) -> bool:
    """By its first bytes, or else by its suffix."""
    try:
        with path.open("rb") as stream:
            start = stream.read(9)
    except OSError:
        return False
    # A safetensors file opens with a 64-bit length and then JSON; ONNX with the tag of its version.
    if start[4:] == b"\0\0\0\0{":
        return False
    return start.startswith(b"\x08") or path.suffix.lower() == ".onnx"
