"""What an --arch value refers to."""

import os
import re

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.grammar import LAYER_NAMES, MAX_CHARACTERS, advice, parse
from cnn_cli.nn.layers import Layers
from cnn_cli.nn.published import PRESETS

PRESET_NAMES = ("auto", "scratch", *PRESETS)
_NOT_IMAGENET = {
    "lenet5": (Shape(28, 28, 1), 10),
    "resnet9": (Shape(32, 32, 3), 10),
    "unet": (Shape(256, 256, 3), 2),
}


def usual_problem(preset: str) -> tuple[Shape, int]:
    """The input and the number of classes for which a preset's sizes are published."""
    return _NOT_IMAGENET.get(preset.lower(), (Shape(224, 224, 3), 1000))


def resolve(arch: str, shape: Shape) -> Layers:
    """The layers of a preset, a file or a line of text. `auto` and `scratch` suit `shape`."""
    name = arch.strip().lower()
    if name in ("auto", "scratch"):
        from cnn_cli.nn.auto import auto_architecture

        return parse(auto_architecture(shape))
    if name in PRESETS:
        return parse(PRESETS[name])
    if name not in LAYER_NAMES:
        if os.path.exists(arch):
            return _parse_file(arch)
        if re.fullmatch(r"[\w-]+", name):
            raise UsageError(
                f"'{arch[:40]}' is not a preset, a file or a layer",
                advice(name, (*PRESET_NAMES, *LAYER_NAMES)),
            )
        if re.search(r"[./\\]", name) and not re.search(r"[(,#\n]", name):
            raise CnnError(f"{arch}: no such architecture file")
    return parse(arch)


def _parse_file(path: str) -> Layers:
    try:
        with open(path, encoding="utf-8-sig") as stream:
            return parse(stream.read(MAX_CHARACTERS + 1))
    except OSError as error:
        raise CnnError(f"{path}: {error.strerror}") from error
    except UnicodeDecodeError:
        raise UsageError(f"{path}: not UTF-8 text", "An architecture file lists layers.") from None
    except UsageError as error:
        raise UsageError(f"{path}: {error.message}", error.hint) from None
