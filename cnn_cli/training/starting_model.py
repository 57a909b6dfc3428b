"""The trained model that a run starts from: choosing it, and fitting it to other classes."""

import math
import shlex
from typing import NamedTuple

import numpy as np

from cnn_cli.data.datasets import Dataset, Listing
from cnn_cli.data.loading import native_shape
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.dropout import Dropout
from cnn_cli.graph.ops.linear import Dense
from cnn_cli.graph.tensors import Shape, Tensor
from cnn_cli.io.units import PixelRange
from cnn_cli.models.model import Model
from cnn_cli.models.onnx_overrides import OnnxOverrides
from cnn_cli.models.pretrained import PRETRAINED, DownloadError
from cnn_cli.models.resizing import weights_for
from cnn_cli.models.sources import open_model
from cnn_cli.progress import Notify
from cnn_cli.runtime.weights import Weights

_FOR_PHOTOS = "resnet18"
_SMALLEST_PHOTO, _LARGEST_INPUT = 64, 224
_MOST_RESIZED_VALUES = 2_000_000_000
"""Arrays are resized in memory, so a larger set of them trains from scratch at its own size."""
_DROPOUT = 0.4
"""Before a new head. Without it, fine-tuning on few pictures does worse than the head alone."""


class Start(NamedTuple):
    name: str
    model: Model

    def needs_new_head(self, labels: tuple[str, ...]) -> bool:
        return set(self.model.labels) != set(labels)

    def recognising(self, dataset: Dataset) -> "Start":
        """With the pixel digests of those pictures that the model knows only by their files."""
        if not self.model.seen:
            return self
        known = [it.digests[self.model.has_seen(it.all_digests())] for it in dataset.splits]
        return self._replace(model=self.model.remembering(np.concatenate(known)))


def choose_start(
    named: str | None, arch: str, size: Pair | None, found: Dataset | Listing
) -> tuple[str | None, Pair | None]:
    """The name of the model to start from, if any, and the input size if it is to be changed."""
    native = native_shape(found)
    if named or arch != "auto":
        return named, size
    # Square, since photos come upright and on their side. Small ones gain from being doubled.
    side = min(32 * round(2 * math.sqrt(native.pixels) / 32), _LARGEST_INPUT)
    extent = size or (side, side)
    are_photos = min(*extent, *native.extent) >= _SMALLEST_PHOTO and native.channels in (1, 3)
    if isinstance(found, Dataset):
        values = sum(map(len, found.splits)) * 3 * math.prod(extent)
        are_photos &= found.train.images.dtype == np.uint8 and values <= _MOST_RESIZED_VALUES
    return (_FOR_PHOTOS, extent) if are_photos else (None, size)


def open_start(
    name: str,
    size: Pair | None,
    stated: PixelRange | None,
    bgr: bool | None,
    data: str,
    notify: Notify,
) -> Start:
    overrides = OnnxOverrides(
        pixel_range=stated, size=size if name in PRETRAINED else None, bgr=bgr
    )
    try:
        return Start(name, open_model(name, notify, overrides))
    except DownloadError as error:
        command = shlex.join(["cnn", "train", data, "--arch", "scratch"])
        hint = f"To train without it, add --arch scratch: {command}"
        raise CnnError(error.message, hint) from error


def inherit_network(start: Start, shape: Shape, labels: tuple[str, ...]) -> Graph:
    """It ends in a dense layer, the head, unless the model had none and has the same labels."""
    model, has_new_head = start.model, start.needs_new_head(labels)
    last = model.network.nodes[-1]
    had_head = isinstance(last.op, Dense)
    network = model.network.rebuilt({last: None} if had_head else {}, Tensor(shape))
    if has_new_head and not any(isinstance(node.op, Dropout) for node in network.nodes):
        network.add(Dropout(_DROPOUT), network.output)
    if had_head or model.labels != labels:
        network.add(Dense(len(labels)), network.output, name=last.name if had_head else "")
    head = network.nodes[-1].parameters if has_new_head else ()
    for name, needed, role in set(network.parameters).difference(head):
        if role != "table" and name in model.weights and model.weights[name].shape != needed:
            raise UsageError(
                f"its dense layers fit only {format_shape(model.network.input.shape.extent)} "
                "pictures",
                "Leave out --size.",
            )
    return network


def inherit_weights(start: Start, network: Graph, labels: tuple[str, ...]) -> Weights:
    """All weights but a new head's. If the head is kept, its rows are reordered to `labels`."""
    model = start.model
    weights = weights_for(model, network)
    if isinstance(model.network.nodes[-1].op, Dense):
        head = {it.name: weights.pop(it.name) for it in network.nodes[-1].parameters}
        if not start.needs_new_head(labels):
            rows = [model.labels.index(label) for label in labels]
            weights |= {name: array[rows] for name, array in head.items()}
    return weights
