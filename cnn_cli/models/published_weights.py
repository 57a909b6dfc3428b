"""The arrays of published weight files, listed in the order of our presets' parameters."""

from collections.abc import Callable
from typing import Any

import numpy as np

Arrays = dict[str, np.ndarray]

_TOP = "conv_stem", "bn1", "blocks", "conv_head", "bn2", "classifier"
_GATE = "se.conv_reduce", "se.conv_expand"
_FIRST_BLOCK = "conv_dw", "bn1", *_GATE, "conv_pw", "bn2"
_LATER_BLOCK = "conv", "conv_pw", "bn1", "conv_dw", "bn2", *_GATE, "conv_pwl", "bn3"
_AFTER_ATTENTION = "layer_scale1", "norm2", "mlp.fc1", "mlp.fc2", "layer_scale2"
_PARAMETERS = "lambda1", "weight", "bias", "running_mean", "running_var"


def resnet(arrays: Arrays) -> list[np.ndarray]:
    """timm's names, such as `layer1.0.conv2` and `layer1.0.downsample.1`."""

    def place(module: str) -> tuple[bool, list[str], bool, str, bool]:
        block = module.split(".")[:2] if module.startswith("layer") else []
        return module == "fc", block, "downsample" in module, module[-1], "conv" not in module

    return _sorted(arrays, place)


def mobile(arrays: Arrays) -> list[np.ndarray]:
    """timm's names in MobileNet v3 and EfficientNet, such as `blocks.2.0.se.conv_reduce`."""

    def place(module: str) -> tuple[int, ...]:
        if not module.startswith("blocks"):
            return (_TOP.index(module),)
        top, stage, block, unit = module.split(".", 3)
        units = _FIRST_BLOCK if stage == "0" else _LATER_BLOCK
        return _TOP.index(top), int(stage), int(block), units.index(unit)

    return _sorted(arrays, place)


def dinov2(arrays: Arrays) -> list[np.ndarray]:
    """transformers' names. It keeps apart the three projections that we run as one."""
    ordered = _of(arrays, "embeddings.patch_embeddings.projection")
    ordered += [arrays["embeddings.cls_token"], arrays["embeddings.position_embeddings"]]
    for index in range(sum(name.endswith("norm1.bias") for name in arrays)):
        layer = f"encoder.layer.{index}"
        apart = (
            _of(arrays, f"{layer}.attention.attention.{it}") for it in ("query", "key", "value")
        )
        ordered += _of(arrays, f"{layer}.norm1")
        ordered += map(np.concatenate, zip(*apart, strict=True))
        for module in "attention.output.dense", *_AFTER_ATTENTION:
            ordered += _of(arrays, f"{layer}.{module}")
    return ordered + _of(arrays, "layernorm")


def _sorted(arrays: Arrays, place: Callable[[str], Any]) -> list[np.ndarray]:
    modules = sorted({name.rpartition(".")[0] for name in arrays}, key=place)
    return [array for module in modules for array in _of(arrays, module)]


def _of(arrays: Arrays, module: str) -> list[np.ndarray]:
    names = (f"{module}.{it}" for it in _PARAMETERS)
    return [arrays[name] for name in names if name in arrays]
