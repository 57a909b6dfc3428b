"""The model that a MODEL argument names."""

from cnn_cli.formats.models import Model, load_model
from cnn_cli.formats.pretrained import PRETRAINED, load_pretrained
from cnn_cli.progress import Tell


def open_model(name: str, tell: Tell) -> Model:
    """A pretrained network or a model file. `./resnet18` is a file."""
    return load_pretrained(name, tell) if name in PRETRAINED else load_model(name)
