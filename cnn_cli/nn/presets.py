"""Named architectures, and what an --arch value refers to."""

import os
import re
from collections.abc import Callable

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.graph.tensors import Shape
from cnn_cli.nn.grammar import LAYER_NAMES, MAX_CHARACTERS, advice, parse
from cnn_cli.nn.layers import Layers


def _normed(filters: int, size: int = 3, stride: int = 1) -> str:
    return f"conv({filters},{size},stride={stride},pad={size // 2},bias=False), bn"


def _basic(width: int, stride: int) -> str:
    return f"{_normed(width, 3, stride)}, relu, {_normed(width)}"


def _bottleneck(width: int, stride: int) -> str:
    narrow = width // 4
    return f"{_normed(narrow, 1)}, relu, {_normed(narrow, 3, stride)}, relu, {_normed(width, 1)}"


def _resnet(body: Callable[[int, int], str], stages: dict[int, int]) -> str:
    """He et al. 2015, as torchvision lays it out. `stages` maps a width to its count of blocks."""
    channels = 64
    layers = [_normed(channels, 7, 2), "relu, maxpool(3,stride=2,pad=1)"]
    for stage, (width, blocks) in enumerate(stages.items()):
        for block in range(blocks):
            stride = 2 if stage and not block else 1
            skip = _normed(width, 1, stride) if width != channels else ""
            layers.append(f"res({body(width, stride)}, skip=[{skip}]), relu")
            channels = width
    return ", ".join([*layers, "gap, dense"])


PRESETS = {
    "lenet5": """
        conv(6,5,pad=2), relu, maxpool(2), conv(16,5), relu, maxpool(2),
        flatten, dense(120), relu, dense(84), relu, dense""",
    "resnet9": f"""
        {_normed(64)}, relu,
        {_normed(128)}, relu, maxpool(2), res({_basic(128, 1)}, relu),
        {_normed(256)}, relu, maxpool(2),
        {_normed(512)}, relu, maxpool(2), res({_basic(512, 1)}, relu),
        gap, dense""",
    "resnet18": _resnet(_basic, {64: 2, 128: 2, 256: 2, 512: 2}),
    "resnet50": _resnet(_bottleneck, {256: 3, 512: 4, 1024: 6, 2048: 3}),
}
PRESET_NAMES = ("auto", "scratch", *PRESETS)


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
