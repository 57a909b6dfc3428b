"""ImageNet networks from huggingface.co, kept in the cache folder as ordinary model files."""

import json
from contextlib import suppress
from pathlib import Path

import platformdirs
import safetensors.numpy

from cnn_cli.errors import CnnError
from cnn_cli.formats.models import Model, Preprocessing, load_model, save_model
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape
from cnn_cli.nn.presets import resolve
from cnn_cli.progress import Notice, Tell

PRETRAINED = {"resnet18": "timm/resnet18.a1_in1k", "resnet50": "timm/resnet50.a1_in1k"}
"""Each has the layers of the preset of its name."""

_CLASS_NAMES = "microsoft/resnet-50"
_SHAPE = Shape(224, 224, 3)
_PREPROCESSING = Preprocessing((0.485, 0.456, 0.406), (0.229, 0.224, 0.225), 255.0, "crop")


class DownloadError(CnnError):
    """A pretrained network is not in the cache, and cannot be fetched."""


def load_pretrained(name: str, tell: Tell) -> Model:
    path = platformdirs.user_cache_path("cnn") / "models" / f"{name}.safetensors"
    with suppress(CnnError):
        return load_model(path)
    tell(Notice(f"Fetching {name} from huggingface.co; later runs skip this."))
    model = _convert(name)
    with suppress(OSError, CnnError):
        path.parent.mkdir(parents=True, exist_ok=True)
        path.unlink(missing_ok=True)
        save_model(model, path)
    return model


def _convert(name: str) -> Model:
    from huggingface_hub import hf_hub_download

    try:
        theirs = safetensors.numpy.load_file(hf_hub_download(PRETRAINED[name], "model.safetensors"))
        names = json.loads(Path(hf_hub_download(_CLASS_NAMES, "config.json")).read_bytes())
    except OSError as error:
        raise DownloadError(f"cannot download {name} from huggingface.co") from error
    labels = tuple(names["id2label"][str(index)].split(",")[0] for index in range(1000))
    network = Network(resolve(name, _SHAPE), _SHAPE, len(labels))
    modules = sorted({key.rpartition(".")[0] for key in theirs}, key=_running_order)
    ours = [placed for placed in network.placed if placed.parameters]
    weights = {
        parameter.name: theirs[module + parameter.name.removeprefix(placed.name)]
        for placed, module in zip(ours, modules, strict=True)
        for parameter in placed.parameters
    }
    return Model(network, weights, labels, _PREPROCESSING, "ImageNet")


def _running_order(module: str) -> tuple[bool, list[str], bool, str, bool]:
    """Sorts `layer1.0.conv2`, `layer1.0.downsample.1` and the like as our presets place them."""
    block = module.split(".")[:2] if module.startswith("layer") else []
    return module == "fc", block, "downsample" in module, module[-1], "conv" not in module
