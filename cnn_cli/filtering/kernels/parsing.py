"""What --kernel stands for: a name, typed rows, a file, or a layer's weights."""

import os
import re
from dataclasses import dataclass, replace
from functools import cached_property
from math import prod
from pathlib import Path
from typing import Literal

import numpy as np

from cnn_cli.errors import CnnError, UsageError, suggest
from cnn_cli.filtering.kernels.files import from_matrix, read_kernel_file
from cnn_cli.filtering.kernels.named import NAMED, check_side, named_weights, usage
from cnn_cli.geometry import Padding, Pair
from cnn_cli.io.matrices import text
from cnn_cli.io.matrices.notation import looks_typed

MOST_FILTERS = 10_000
_PRETRAINED = "resnet18|resnet50|mobilenet_v3_large|efficientnet_b0|dinov2_small"
"""Named here, since importing the models would slow every filter's start."""
_TYPED = "the kernel"
_OTHER_NAMES = dict.fromkeys(("mean", "average", "avg", "uniform"), "box")


@dataclass(frozen=True)
class Kernel:
    name: str
    """As it appears in file names."""
    weights: np.ndarray
    """[filters, channels, height, width]; a magnitude's two parts count as filters."""
    kind: Literal["plain", "magnitude", "layer"]
    signed: bool = False
    users_own: bool = False
    bias: tuple[float, ...] = (0,)
    stride: int | Pair = 1
    dilation: int | Pair = 1
    padding: Padding | None = None
    path: Path | None = None
    note: str = ""
    seed: int | None = None
    """Set for an untrained layer, whose weights are drawn once the input's channels are known."""

    @classmethod
    def of(cls, name: str, weights: np.ndarray, signed: bool = False) -> "Kernel":
        """From HxW weights, a magnitude's 2xHxW, or a layer's four dimensions."""
        if not np.isfinite(abs(weights).sum()):
            raise CnnError(f"the kernel {name} has a weight that is NaN, infinite or too large")
        if weights.ndim == 4:
            _check_layer(weights.shape)
            return cls(name, weights, "layer", signed=True)
        kind: Literal["plain", "magnitude"] = "plain" if weights.ndim == 2 else "magnitude"
        return cls(name, weights.reshape(-1, 1, *weights.shape[-2:]), kind, signed)

    @property
    def size(self) -> Pair:
        return self.weights.shape[2], self.weights.shape[3]

    @property
    def filters(self) -> int:
        return len(self.weights) if self.kind == "layer" else 1

    @cached_property
    def masses(self) -> tuple[np.ndarray, np.ndarray]:
        """For each filter, the sums of its positive and of its negative weights, both positive."""
        flat = self.weights.reshape(len(self.weights), -1)
        return flat.clip(min=0).sum(axis=1), -flat.clip(max=0).sum(axis=1)

    def normalized(self) -> "Kernel":
        positive, negative = self.masses
        # Weights that were stored as float32 cancel only to about this.
        balanced = abs(positive - negative) <= 1e-6 * positive
        divisors = np.where(balanced, positive, positive - negative)
        divisors[divisors == 0] = 1
        return replace(self, weights=self.weights / divisors[:, None, None, None])


def _check_layer(shape: tuple[int, ...]) -> None:
    if shape[0] > MOST_FILTERS:
        raise UsageError(f"a kernel may have {MOST_FILTERS:,} filters, not {shape[0]:,.12g}")
    if prod(shape) > text.MOST_VALUES:
        raise UsageError(f"a kernel may have {text.MOST_VALUES:,} weights, not {prod(shape):,}")


# Weights that overflow get an error of our own, so NumPy need not warn.
@np.errstate(all="ignore")
def parse_kernel(spec: str, layout: str = "oihw", seed: int = 0) -> Kernel:
    name, *arguments = spec.strip().lower().replace("_", "-").split(":")
    if name in NAMED or name == "random":
        return _by_name(name, arguments, seed)
    if layer := re.fullmatch(rf"(?is)(.+\.(?:safetensors|onnx)|{_PRETRAINED})(?::(.*))?", spec):
        return _from_model(layer[1], layer[2] or "")
    if not os.path.exists(spec):
        if typed := _typed(spec):
            return typed
        if not re.search(r"[/\\]|\.[A-Za-z]\w*+$", spec):
            raise UsageError(f"no kernel is named '{name[:40]}'", _nearest(name))
    path = Path(spec)
    file = read_kernel_file(path, layout)
    kernel = Kernel.of(path.stem, file.weights)
    return replace(kernel, users_own=True, bias=(file.offset,), path=path, note=file.note)


def _nearest(name: str) -> str:
    """A hint for an unknown name, which may be a synonym or be written as a call: box(3)."""
    word = re.split(r"[\s(=]", name)[0]
    word = _OTHER_NAMES.get(word, word)
    if word in NAMED and NAMED[word].parameters:
        return f"Write {usage(word)}."
    return suggest(word, [*NAMED, "random"])


def _by_name(name: str, arguments: list[str], seed: int) -> Kernel:
    label = re.sub(r"\s", "", "-".join([name, *arguments])).replace("/", "_")
    place = f"kernel {':'.join([name, *arguments])}"
    try:
        numbers = [text.number(argument, place) for argument in arguments]
    except CnnError as error:
        raise UsageError(error.message) from None
    try:
        if name == "random":
            return _random(label, numbers, seed)
        return Kernel.of(label, named_weights(name, numbers), NAMED[name].signed)
    except CnnError as error:
        raise UsageError(f"{place}: {error.message}", error.hint) from None


def _random(label: str, numbers: list[float], seed: int) -> Kernel:
    if len(numbers) > 2 or not all(value >= 1 and value.is_integer() for value in numbers):
        raise UsageError("it takes two whole numbers", "Write random:SIZE:FILTERS.")
    size, filters = map(int, [*numbers, *[3, 1][len(numbers) :]])
    return Kernel(label, random_weights(filters, 1, size, seed), "layer", True, seed=seed)


def random_weights(filters: int, channels: int, size: int, seed: int) -> np.ndarray:
    """He's initialisation, as a layer has before it is trained."""
    check_side(size)
    _check_layer((filters, channels, size, size))
    deviation = (2 / (channels * size**2)) ** 0.5
    return np.random.default_rng(seed).normal(0, deviation, (filters, channels, size, size))


def _typed(spec: str) -> Kernel | None:
    try:
        if magick := re.fullmatch(r"(?is)\s*(\d{1,9})(?:x(\d{1,9}))?\s*:(.*)", spec):
            weights = _imagemagick(int(magick[2] or magick[1]), int(magick[1]), magick[3])
        elif looks_typed(spec) or re.fullmatch(r"[-+\u2212.\d/\s]*(e[-+]?\d+)?", spec):
            weights = from_matrix(text.parse_typed(spec, _TYPED))
        else:
            return None
        return replace(Kernel.of("custom", weights), users_own=True)
    except CnnError as error:
        raise UsageError(error.message, error.hint) from None


def _imagemagick(height: int, width: int, body: str) -> np.ndarray:
    # In ImageMagick, - and nan mark a place that is not part of the kernel.
    words = re.findall(r"[^\s,;]+", body)
    values = [0.0 if word.lower() in ("-", "nan") else text.number(word, _TYPED) for word in words]
    if not values or len(values) != height * width:
        raise CnnError(f"{_TYPED} says {width}x{height}, but has {len(values)} weights")
    return np.reshape(values, (height, width))


def _from_model(source: str, name: str) -> Kernel:
    from cnn_cli.graph.ops.linear import Conv
    from cnn_cli.models.sources import open_model

    model, path = open_model(source, lambda _: None), Path(source)
    layers = {each.name: each.op for each in model.network.nodes if isinstance(each.op, Conv)}
    if name not in layers:
        problem = f"has no convolution named '{name}'" if name else "needs a layer after a colon"
        raise UsageError(f"{path} {problem}", suggest(name, layers) if layers else "")
    layer = layers[name]
    weights = _ungrouped(model.weights[f"{name}.weight"], layer.groups)
    return replace(
        Kernel.of(f"{path.stem}-{name}", weights),
        bias=tuple(model.weights[f"{name}.bias"].tolist()) if layer.bias else (0,),
        stride=layer.stride,
        dilation=layer.dilation,
        padding=layer.pad,
        path=path,
    )


def _ungrouped(weights: np.ndarray, groups: int) -> np.ndarray:
    """A grouped layer as an ordinary one, with zeros for the channels of other groups."""
    filters, channels = len(weights), weights.shape[1]
    _check_layer(shape := (filters, channels * groups, *weights.shape[2:]))
    whole = np.zeros(shape)
    for index in range(filters):
        first = index // (filters // groups) * channels
        whole[index, first : first + channels] = weights[index]
    return whole
