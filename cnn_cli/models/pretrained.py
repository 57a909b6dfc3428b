"""ImageNet networks from huggingface.co, kept in the cache folder as ordinary model files."""

import json
import os
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import safetensors.numpy

from cnn_cli.errors import CnnError
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.files.cache import cache_root
from cnn_cli.io.files.downloads import PATIENCE_SECONDS, DownloadError, download
from cnn_cli.models.file import load_model, save_model
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.nn.layers import build
from cnn_cli.nn.presets import resolve
from cnn_cli.progress import Notify
from cnn_cli.tasks.task import Classification


class Published(NamedTuple):
    repository: str
    revision: str
    file: str
    sha256: str


PRETRAINED = {
    "resnet18": Published(
        "timm/resnet18.a1_in1k",
        "491b427b45c94c7fb0e78b5474cc919aff584bbf",
        "model.safetensors",
        "80c49dee3da4822c009c5a7fe591e9223c5a2cfcf95a4067ca4dfb5a7b89c612",
    ),
    "resnet50": Published(
        "timm/resnet50.a1_in1k",
        "767268603ca0cb0bfe326fa87277f19c419566ef",
        "model.safetensors",
        "773525d5821de224f8f30c33377b7a795d7863e08522698200d3217d3f2a41bb",
    ),
}
"""Each has the layers of the preset of its name."""

_CLASS_NAMES = Published(
    "microsoft/resnet-50",
    "34c2154c194f829b11125337b98c8f5f9965ff19",
    "config.json",
    "a1be0f56d516d0b55f9844ce0fbfe5fb359195cba6c6c102d41ae6c202c84d5e",
)
_RENAMED = {
    134: "crane (bird)",
    264: "Cardigan Welsh corgi",
    517: "crane (machine)",
    639: "tank suit",
}
"""Classes whose first name is also another's."""
_SHAPE = Shape(224, 224, 3)
_PREPROCESSING = Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 255.0, "crop")


def cache_file(name: str) -> Path:
    return cache_root() / "models" / f"{name}.safetensors"


def pretrained_network(name: str) -> Graph:
    return build(resolve(name, _SHAPE), _SHAPE, 1000)


def load_pretrained(name: str, notify: Notify) -> Model:
    path = cache_file(name)
    with suppress(CnnError, OSError):
        return load_model(path)
    from tempfile import TemporaryDirectory

    notify(f"Fetching {name} from huggingface.co; later runs skip this.")
    model = _convert(
        name, _fetch(_CLASS_NAMES, name, notify), _fetch(PRETRAINED[name], name, notify)
    )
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
    repository, revision, file, sha256 = published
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


def _convert(name: str, configuration: bytes, tensors: bytes) -> Model:
    theirs, names = safetensors.numpy.load(tensors), json.loads(configuration)["id2label"]
    labels = tuple(
        _RENAMED.get(index, names[str(index)].split(",")[0]) for index in range(len(names))
    )
    network = pretrained_network(name)
    modules = sorted({key.rpartition(".")[0] for key in theirs}, key=_running_order)
    ours = [node for node in network.nodes if node.parameters]
    weights = {
        parameter.name: theirs[module + parameter.name.removeprefix(node.name)]
        for node, module in zip(ours, modules, strict=True)
        for parameter in node.parameters
    }
    return Model(network, weights, Classification(labels), _PREPROCESSING, "ImageNet")


def _running_order(module: str) -> tuple[bool, list[str], bool, str, bool]:
    """Sorts `layer1.0.conv2`, `layer1.0.downsample.1` and the like as our presets place them."""
    block = module.split(".")[:2] if module.startswith("layer") else []
    return module == "fc", block, "downsample" in module, module[-1], "conv" not in module
