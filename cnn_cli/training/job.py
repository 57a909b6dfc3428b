"""From a request to the data, the network and its first weights."""

import math
import shlex
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.formats.datasets import Dataset, Listing, find_dataset
from cnn_cli.formats.datasets.dataset import digest
from cnn_cli.formats.model_sources import open_model
from cnn_cli.formats.models import Model, Preprocessing
from cnn_cli.formats.pretrained import PRETRAINED, DownloadError
from cnn_cli.geometry import by
from cnn_cli.nn.grammar import describe
from cnn_cli.nn.network import Network
from cnn_cli.nn.ops import Shape
from cnn_cli.parallel.team import Team
from cnn_cli.progress import Notice, Tell
from cnn_cli.runtime.loading import load, native_shape, resized_bytes
from cnn_cli.runtime.weights import Weights
from cnn_cli.training import limits
from cnn_cli.training.augment import parse_augmentation
from cnn_cli.training.data import USUAL_HELD_OUT, hold_out, measure
from cnn_cli.training.inheriting import inherit_network, inherit_weights
from cnn_cli.training.recipes import choose_batch, choose_layers, choose_weights
from cnn_cli.training.request import Request

_FOR_PHOTOS = "resnet18"
_SMALLEST_PHOTO = 64
_MOST_PRETRAINED_VALUES = 2_000_000_000
"""Of arrays, which are resized in memory."""
_SCRATCH_SIDE, _USUAL_SIDE = 96, 224
"""Larger files are shrunk to a square's area: for the default network, and for any other."""
_OPTION_NAMES = {"seconds": "time", "batch": "batch_size", "rate": "lr", "held_out": "val"}
_FREE_TO_CHANGE = ("data", "start", "resume", "assess", "precision", "gpu", "devices", "threads")


class Job(NamedTuple):
    request: Request
    dataset: Dataset
    network: Network
    weights: Weights
    preprocessing: Preprocessing
    start: Model | None
    """The model that the weights came from."""
    start_name: str | None

    @property
    def has_new_head(self) -> bool:
        return bool(self.start and set(self.start.labels) != set(self.dataset.labels))

    @property
    def new_share(self) -> float:
        """This run's part of all the pictures that the model will have seen of these classes."""
        earlier = len(self.start.seen_digests) if self.start and not self.has_new_head else 0
        return len(self.dataset.train) / (len(self.dataset.train) + earlier)

    def identity(self) -> dict[str, Any]:
        """All that decides the weights, which a resumed run may not change."""
        settings = {
            "--" + _OPTION_NAMES.get(name, name).replace("_", "-"): value
            for name, value in asdict(self.request).items()
            if name not in _FREE_TO_CHANGE
        }
        settings["--size"] = self.request.size and by(self.request.size)
        splits = filter(None, (self.dataset.train, self.dataset.validation))
        data = [digest(array) for it in splits for array in (it.digests, it.labels)]
        start = self.start and [digest(it.tobytes()) for _, it in sorted(self.weights.items())]
        layers = digest(f"{describe(self.network.layers)} {by(self.network.input.shape)}".encode())
        return settings | {
            "data": [*data, digest(ascii(self.dataset.labels).encode())],
            "first weights": start,
            "layers": layers,
        }


def prepare(request: Request, threads: int, team: Team, tell: Tell) -> Job:
    if "" in (request.data, request.start):
        raise UsageError("the name of the data or the model is empty", "Is a shell variable unset?")
    if request.size:
        limits.check_size(request.size)
    found = team.leader_first(lambda: find_dataset(request.data, tell))
    native, classes = native_shape(found), len(found.labels)
    count = len(found.train.labels)
    name, start = team.leader_first(lambda: _starting_model(request, native, found, tell))
    if start:
        shape = start.network.input.shape
        if request.size or not request.start:
            shape = Shape(*(request.size or _pretrained_extent(native)), shape.channels)
        network = inherit_network(start, shape, found.labels)
    else:
        shape = Shape(*(request.size or _scratch_extent(request, native, found)), native.channels)
        network = Network(choose_layers(request, shape, count), shape, classes)
    _check(network, found)
    _check_early(request, network, found, not start, team)

    # A model that finds the digit in a picture has to go on seeing pictures that way.
    is_digit = start and start.preprocessing.framing == "digit" and isinstance(found, Listing)
    dataset = load(
        found, shape, threads=threads, tell=tell, framing="digit" if is_digit else None, team=team
    )
    rng = np.random.default_rng(request.seed)
    dataset = hold_out(dataset, request.held_out, rng, tell, start)
    dataset = _only_unseen(dataset, start, tell) if start else dataset
    _note_unvalidated(dataset, tell)
    if request.patience and dataset.validation is None:
        raise UsageError("--patience needs validation pictures, and there are none")
    weights = choose_weights(request, network)
    if not start:
        return Job(request, dataset, network, weights, measure(dataset, rng), None, None)
    weights |= inherit_weights(start, network, dataset.labels)
    steps = replace(start.preprocessing, scale=dataset.scale, framing=dataset.framing)
    if name in PRETRAINED and dataset.train.images.dtype != np.uint8:
        # Deep pictures often use a small part of their range, and would all look black.
        steps = measure(dataset, rng)
    return Job(request, dataset, network, weights, steps, start, name)


def _starting_model(
    request: Request, native: Shape, found: Dataset | Listing, tell: Tell
) -> tuple[str | None, Model | None]:
    name = request.start
    if name and not request.is_auto:
        raise UsageError("--arch does not go with --from, whose model has its own layers")
    if not name and request.is_auto and _are_photos(request, native, found):
        name = _FOR_PHOTOS
    try:
        return name, open_model(name, tell) if name else None
    except DownloadError as error:
        command = shlex.join(["cnn", "train", request.data, "--arch", "scratch"])
        raise CnnError(
            error.message, f"To train without it, add --arch scratch: {command}"
        ) from error


def _are_photos(request: Request, native: Shape, found: Dataset | Listing) -> bool:
    extent = request.size or native.extent
    if min(*extent, *native.extent) < _SMALLEST_PHOTO or native.channels not in (1, 3):
        return False
    if isinstance(found, Listing):
        return True
    count = sum(len(it) for it in (found.train, found.validation, found.test) if it)
    values = count * 3 * math.prod(request.size or _pretrained_extent(native))
    return found.train.images.dtype == np.uint8 and values <= _MOST_PRETRAINED_VALUES


def _pretrained_extent(native: Shape) -> tuple[int, int]:
    """Square, since photos come upright and on their side. Small ones gain from being doubled."""
    side = min(32 * round(2 * math.sqrt(native.pixels) / 32), _USUAL_SIDE)
    return side, side


def _scratch_extent(request: Request, native: Shape, found: Dataset | Listing) -> tuple[int, int]:
    side = _SCRATCH_SIDE if request.is_auto or request.is_scratch else _USUAL_SIDE
    shrink = min(side / math.sqrt(native.pixels), 1) if isinstance(found, Listing) else 1
    return max(round(native.height * shrink), 1), max(round(native.width * shrink), 1)


def _check(network: Network, found: Dataset | Listing) -> None:
    if network.output.shape != (1, 1, len(found.labels)):
        raise CnnError(
            f"the network gives {by(network.output.dimensions)} values, and {found.name} has "
            f"{len(found.labels)} classes",
            "End --arch with a bare 'dense'.",
        )
    limits.check_parameters(network)


def _check_early(
    request: Request, network: Network, found: Dataset | Listing, is_new: bool, team: Team
) -> None:
    """What would fail anyway, found before the pictures are read, which can take minutes."""
    shape = network.input.shape
    if request.augment.lower() != "auto":
        parse_augmentation(request.augment, shape.extent)
    needed = resized_bytes(found, shape)
    if is_new and not request.gpu:
        share = USUAL_HELD_OUT if request.held_out is None else request.held_out
        batch = choose_batch(request, int(len(found.train.labels) * (1 - share)))
        limits.check_activations(network, batch, team.size)
        needed += limits.step_bytes(network, batch // team.size)
    limits.check_memory(needed)


def _only_unseen(dataset: Dataset, start: Model, tell: Tell) -> Dataset:
    """Pictures that the starting model trained on would flatter it."""
    changed: dict[str, Any] = {}
    for name, split in ("validation", dataset.validation), ("test", dataset.test):
        if not split or not (seen := start.has_seen(split.digests)).any():
            continue
        tell(Notice(f"Not scoring {seen.sum():,} {name} pictures that the first model trained on."))
        changed[name] = split.subset(~seen) or None
    return replace(dataset, **changed)


def _note_unvalidated(dataset: Dataset, tell: Tell) -> None:
    if not dataset.validation:
        return
    counts = np.bincount(dataset.validation.labels, minlength=len(dataset.labels))
    if len(missing := np.flatnonzero(counts == 0)):
        others = f" or {len(missing) - 1:,} more" * (len(missing) > 1)
        name = dataset.labels[missing[0]]
        tell(Notice(f"Validation has no picture of '{name}'{others}, so its accuracy is unknown."))
