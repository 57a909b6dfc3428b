"""Pretrained networks from huggingface.co, kept in the cache folder as ordinary model files."""

import json
import os
from collections.abc import Callable
from contextlib import suppress
from dataclasses import replace
from pathlib import Path
from typing import NamedTuple

import numpy as np
import safetensors.numpy

from cnn_cli.errors import CnnError
from cnn_cli.geometry import Pair
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.io.files.cache import cache_root
from cnn_cli.io.files.downloads import PATIENCE_SECONDS, DownloadError, download
from cnn_cli.models import published_weights
from cnn_cli.models.file import load_model, save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.models.resizing import weights_for
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.progress import Notify
from cnn_cli.tasks.task import Classification, Features


class Published(NamedTuple):
    repository: str
    revision: str
    sha256: str
    file: str = "model.safetensors"


class Pretrained(NamedTuple):
    weights: Published
    in_order: Callable[[dict[str, np.ndarray]], list[np.ndarray]]
    trained_on: str = "ImageNet"
    side: int = 224
    """The height and width of the input that the published weights fit."""
    has_classes: bool = True


PRETRAINED = {
    "resnet18": Pretrained(
        Published(
            "timm/resnet18.a1_in1k",
            "491b427b45c94c7fb0e78b5474cc919aff584bbf",
            "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
        ),
        published_weights.resnet,
    ),
    "resnet50": Pretrained(
        Published(
            "timm/resnet50.a1_in1k",
            "767268603ca0cb0bfe326fa87277f19c419566ef",
            "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
        ),
        published_weights.resnet,
    ),
    "mobilenet_v3_large": Pretrained(
        Published(
            "timm/mobilenetv3_large_100.ra_in1k",
            "96f46a1c52932f27492dff66c72378eb99b443a7",
            "f425af34cc1cead2b5d6211f789a1f30b94835dc32f9c0fcc5a916e4fd2dde85",
        ),
        published_weights.mobile,
    ),
    "efficientnet_b0": Pretrained(
        Published(
            "timm/efficientnet_b0.ra_in1k",
            "1b5383e5f79cc0f7fc067e372f8f26a5fa73f26a",
            "d569899762ea9b1384ee07f4af64805cf8caa1c55f9253ebb1080dc40e87a2cd",
        ),
        published_weights.mobile,
    ),
    "dinov2_small": Pretrained(
        Published(
            "facebook/dinov2-small",
            "ed25f3a31f01632728cabb09d1542f84ab7b0056",
            "ae1e99fcefd534ed978cdeb8326f08030c96e28b7a81ffcbc98a857c84d14be1",
        ),
        published_weights.dinov2,
        trained_on="LVD-142M",
        side=518,
        has_classes=False,
    ),
}
"""Each has the layers of the preset of its name."""

_CLASS_NAMES = Published(
    "microsoft/resnet-50",
    "34c2154c194f829b11125337b98c8f5f9965ff19",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
    "config.json",
)
_RENAMED = {
    134: "crane (bird)",
    264: "Cardigan Welsh corgi",
    517: "crane (machine)",
    639: "tank suit",
}
"""Classes whose first name is also another's."""
USUAL_EXTENT = 224, 224
_PREPROCESSING = Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 255.0, "crop")


def cache_file(name: str) -> Path:
    return cache_root() / "models" / f"{name}.safetensors"


def pretrained_network(name: str, shape: Shape) -> Graph:
    layers = resolve(name, shape)
    return build(layers if PRETRAINED[name].has_classes else layers[:-1], shape, 1000)


def load_pretrained(name: str, notify: Notify, extent: Pair = USUAL_EXTENT) -> Model:
    model = _as_published(name, notify)
    if extent == model.network.input.shape.extent:
        return model
    network = model.network.rebuilt({}, Tensor(Shape(*extent, 3)))
    return replace(model, network=network, weights=weights_for(model, network))


def _as_published(name: str, notify: Notify) -> Model:
    path = cache_file(name)
    with suppress(CnnError, OSError):
        return load_model(path)
    from tempfile import TemporaryDirectory

    notify(f"Fetching {name} from huggingface.co; later runs skip this.")
    model = _convert(name, notify)
    try:
        path.parent.mkdir(parents=True, exist_ok=True)
        # Saving in place would keep a damaged file, or another run's, as a numbered copy.
        with TemporaryDirectory(dir=path.parent) as folder:
            save_model(model, fresh := Path(folder, path.name))
            fresh.replace(path)
    except (OSError, CnnError):
        notify(f"Cannot write {path}, so the next run will fetch {name} again.")
    return model


def _fetch(published: Published, name: str, notify: Notify) -> bytes:
    """The variables are those of Hugging Face's own clients, and mean the same."""
    repository, revision, sha256, file = published
    copy = f"or copy {cache_file(name)} from a machine that has it."
    if os.environ.get("HF_HUB_OFFLINE", "").upper() in ("1", "ON", "YES", "TRUE"):
        raise DownloadError(f"cannot download {name}: HF_HUB_OFFLINE is set", f"Unset it, {copy}")
    hub = (os.environ.get("HF_ENDPOINT") or "https://huggingface.co").rstrip("/")
    seconds = os.environ.get("HF_HUB_DOWNLOAD_TIMEOUT", "")
    return download(
        f"{hub}/{repository}/resolve/{revision}/{file}",
        f"sha256:{sha256}",
        f"Check the connection, {copy}",
        notify,
        int(seconds) if seconds.isdecimal() else PATIENCE_SECONDS,
    )


def _convert(name: str, notify: Notify) -> Model:
    published = PRETRAINED[name]
    network = pretrained_network(name, Shape(published.side, published.side, 3))
    task = (
        Classification(_imagenet_labels(_fetch(_CLASS_NAMES, name, notify)))
        if published.has_classes
        else Features(tuple(f"feature{index}" for index in range(network.output.shape.size)))
    )
    arrays = published.in_order(safetensors.numpy.load(_fetch(published.weights, name, notify)))
    pairs = zip(network.parameters, arrays, strict=True)
    weights = {parameter.name: array.reshape(parameter.shape) for parameter, array in pairs}
    return Model(network, weights, task, _PREPROCESSING, published.trained_on)


def _imagenet_labels(configuration: bytes) -> tuple[str, ...]:
    names = json.loads(configuration)["id2label"]
    return tuple(
        _RENAMED.get(index, names[str(index)].split(",")[0]) for index in range(len(names))
    )
