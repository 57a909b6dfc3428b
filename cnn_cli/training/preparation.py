"""From a request to the data, the network and its first weights."""

import math
import shlex
from dataclasses import asdict, replace
from typing import Any, NamedTuple

import numpy as np

from cnn_cli.data.datasets import Dataset, Listing, find_dataset
from cnn_cli.data.digests import digest
from cnn_cli.data.loading import load, native_shape, resized_bytes, units_of
from cnn_cli.data.near_copies import exact_copies, near_copies
from cnn_cli.data.splitting import USUAL_HELD_OUT, hold_out, measure
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.serialization import to_records
from cnn_cli.graph.tensors import Shape
from cnn_cli.io.units import PixelRange, Units, UnknownUnitsError
from cnn_cli.models.model import Model, Preprocessing
from cnn_cli.models.onnx_overrides import OnnxOverrides
from cnn_cli.models.pretrained import PRETRAINED, DownloadError
from cnn_cli.models.sources import open_model
from cnn_cli.nn.layers import build
from cnn_cli.parallel.team import Team
from cnn_cli.progress import Notify
from cnn_cli.runtime.weights import Weights
from cnn_cli.training import format_1, limits
from cnn_cli.training.augmentation.warps import parse_augmentation
from cnn_cli.training.checkpoint import FORMAT_VERSION
from cnn_cli.training.inheriting import inherit_network, inherit_weights
from cnn_cli.training.recipes import choose_batch, choose_layers, choose_weights
from cnn_cli.training.settings import TrainSettings

_FOR_PHOTOS = "resnet18"
_SMALLEST_PHOTO = 64
_MOST_PRETRAINED_VALUES = 2_000_000_000
"""Of arrays, which are resized in memory."""
_SCRATCH_SIDE, _USUAL_SIDE = 96, 224
"""Larger files are shrunk to a square's area: for the default network, and for any other."""
_FREE_TO_CHANGE = (
    *("data", "label_column", "from_", "resume", "assess"),
    *("precision", "gpu", "devices", "threads"),
)


class Prepared(NamedTuple):
    request: TrainSettings
    dataset: Dataset
    network: Graph
    weights: Weights
    preprocessing: Preprocessing
    start: Model | None
    """The model that the weights came from."""
    start_name: str | None
    digests: list[np.ndarray]
    """Of the training pictures and any for validation, as the run's checkpoints know them."""
    first_format: int
    """Of the run's first checkpoint. A run keeps the split and augmentation that it began with."""

    @property
    def has_new_head(self) -> bool:
        return bool(self.start and set(self.start.labels) != set(self.dataset.labels))

    @property
    def new_share(self) -> float:
        """This run's part of all the pictures that the model will have seen of these classes."""
        earlier = self.start.seen_count if self.start and not self.has_new_head else 0
        return len(self.dataset.train) / (len(self.dataset.train) + earlier)

    def identity(self) -> dict[str, Any]:
        """All that decides the weights, which a resumed run may not change."""
        settings = {
            "--" + name.replace("_", "-"): value
            for name, value in asdict(self.request).items()
            if name not in _FREE_TO_CHANGE
        }
        settings["--size"] = self.request.size and format_shape(self.request.size)
        splits = filter(None, (self.dataset.train, self.dataset.validation))
        parts = zip(self.digests, (split.targets for split in splits), strict=True)
        data = [digest(array.tobytes()) for part in parts for array in part]
        start = self.start and [digest(it.tobytes()) for _, it in sorted(self.weights.items())]
        layers = digest(
            f"{to_records(self.network)} {format_shape(self.network.input.shape)}".encode()
        )
        return settings | {
            "data": [*data, digest(ascii(self.dataset.labels).encode())],
            "first weights": start,
            "graph": layers,
        }


def prepare(
    request: TrainSettings,
    threads: int,
    team: Team,
    notify: Notify,
    first_format: int = FORMAT_VERSION,
) -> Prepared:
    if "" in (request.data, request.from_):
        raise UsageError("the name of the data or the model is empty", "Is a shell variable unset?")
    if request.size:
        limits.check_size(request.size)
    stated = None if request.pixel_range is None else PixelRange.parse(request.pixel_range)
    request = replace(request, pixel_range=stated and str(stated))
    found = team.leader_first(
        lambda: find_dataset(request.data, notify, label_column=request.label_column)
    )
    native, classes = native_shape(found), len(found.labels)
    count = len(found.train.targets)
    name, start = team.leader_first(lambda: _starting_model(request, stated, native, found, notify))
    if start:
        shape = start.network.input.shape
        if request.size or not request.from_:
            shape = Shape(*(request.size or _pretrained_extent(native)), shape.channels)
        network = inherit_network(start, shape, found.labels)
    else:
        shape = Shape(*(request.size or _scratch_extent(request, native, found)), native.channels)
        network = build(choose_layers(request, shape, count, first_format > 1), shape, classes)
    _check(network, found)
    _check_early(request, network, found, not start, team)

    # A model that finds the digit in a picture has to go on seeing pictures that way.
    is_digit = start and start.preprocessing.framing == "digit" and isinstance(found, Listing)
    units, is_like_start = _choose_units(stated, found, name, start)
    framing = "digit" if is_digit else None
    dataset = load(
        found, shape, threads=threads, notify=notify, units=units, framing=framing, team=team
    )
    if units.stated and isinstance(found, Listing) and dataset.train.images.dtype == np.uint8:
        notify("--pixel-range changes nothing: these are all 8-bit picture files.")
    # Arrays are known as they were found, before any resizing.
    unchanged = found if isinstance(found, Dataset) else dataset
    rng = np.random.default_rng(request.seed)

    def divide(whole: Dataset) -> Dataset:
        copies = exact_copies if first_format == 1 else near_copies
        divided = hold_out(whole, request.val, rng, notify, start, copies)
        return _only_unseen(divided, start, notify) if start else divided

    start = start and _recognising(start, unchanged)
    if first_format == 1:
        dataset, digests = format_1.split_by_bytes(dataset, unchanged, divide)
    else:
        dataset = divide(dataset)
        # A file's own digest, unlike its pixels', is the same with every decoder.
        digests = [it.fingerprinted()[:, -1] for it in (dataset.train, dataset.validation) if it]
    _note_unvalidated(dataset, notify)
    if request.patience and dataset.validation is None:
        raise UsageError("--patience needs validation pictures, and there are none")
    weights = choose_weights(request, network)
    if start:
        weights |= inherit_weights(start, network, dataset.labels)
    if name in PRETRAINED and dataset.train.images.dtype != np.uint8:
        # Deep pictures often use a small part of their range, and would all look black.
        is_like_start = False
    steps = start.preprocessing if start and is_like_start else measure(dataset, rng)
    steps = Preprocessing(steps.mean, steps.std, dataset.scale, dataset.framing, dataset.values)
    return Prepared(request, dataset, network, weights, steps, start, name, digests, first_format)


def _choose_units(
    stated: PixelRange | None, found: Dataset | Listing, name: str | None, start: Model | None
) -> tuple[Units, bool]:
    """Also whether the data is read as `start` reads it, and so keeps its normalisation."""
    own = units_of(found, stated, None)
    if not start:
        return own, False
    if name in PRETRAINED:
        return own, True
    try:
        reader = start.preprocessing.units
        return units_of(found, reader.stated, reader), True
    except UnknownUnitsError as error:
        if set(start.labels) != set(found.labels):
            return own, False
        raise CnnError(f"{found.name}: {error.message}", error.hint) from error


def _recognising(start: Model, dataset: Dataset) -> Model:
    """`start`, knowing by their pixels all of these pictures that it knows in any way."""
    if not start.seen:
        return start
    known = [it.digests[start.has_seen(it.all_digests())] for it in dataset.splits]
    return start.remembering(np.concatenate(known))


def _starting_model(
    request: TrainSettings,
    stated: PixelRange | None,
    native: Shape,
    found: Dataset | Listing,
    notify: Notify,
) -> tuple[str | None, Model | None]:
    name = request.from_
    if name and not request.is_auto:
        raise UsageError("--arch does not go with --from, whose model has its own layers")
    if not name and request.is_auto and _are_photos(request, native, found):
        name = _FOR_PHOTOS
    if request.bgr is not None and not request.from_:
        raise UsageError("--bgr and --rgb go with --from and another program's ONNX file")
    size = request.size if name in PRETRAINED else None
    overrides = OnnxOverrides(pixel_range=stated, size=size, bgr=request.bgr)
    try:
        return name, open_model(name, notify, overrides) if name else None
    except DownloadError as error:
        command = shlex.join(["cnn", "train", request.data, "--arch", "scratch"])
        raise CnnError(
            error.message, f"To train without it, add --arch scratch: {command}"
        ) from error


def _are_photos(request: TrainSettings, native: Shape, found: Dataset | Listing) -> bool:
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


def _scratch_extent(
    request: TrainSettings, native: Shape, found: Dataset | Listing
) -> tuple[int, int]:
    side = _SCRATCH_SIDE if request.is_auto or request.is_scratch else _USUAL_SIDE
    shrink = min(side / math.sqrt(native.pixels), 1) if isinstance(found, Listing) else 1
    return max(round(native.height * shrink), 1), max(round(native.width * shrink), 1)


def _check(network: Graph, found: Dataset | Listing) -> None:
    if network.output.shape != found.task.output_shape(network.input.shape):
        raise CnnError(
            f"the network gives {format_shape(network.output.dimensions)} values, "
            f"and {found.name} has "
            f"{len(found.labels)} classes",
            "End --arch with a bare 'dense'.",
        )
    limits.check_parameters(network)


def _check_early(
    request: TrainSettings, network: Graph, found: Dataset | Listing, is_new: bool, team: Team
) -> None:
    """What would fail anyway, found before the pictures are read, which can take minutes."""
    shape = network.input.shape
    if request.augment.lower() != "auto":
        parse_augmentation(request.augment, shape.extent)
    needed = resized_bytes(found, shape)
    if is_new and not request.gpu:
        share = USUAL_HELD_OUT if request.val is None else request.val
        batch = choose_batch(request, int(len(found.train.targets) * (1 - share)))
        limits.check_activations(network, batch, team.size)
        needed += limits.step_bytes(network, batch // team.size)
    limits.check_memory(needed)


def _only_unseen(dataset: Dataset, start: Model, notify: Notify) -> Dataset:
    """Pictures that the starting model trained on would flatter it."""
    changed: dict[str, Any] = {}
    for name, split in ("validation", dataset.validation), ("test", dataset.test):
        if not split or not (seen := start.has_seen(split.digests)).any():
            continue
        notify(f"Not scoring {seen.sum():,} {name} pictures that the first model trained on.")
        changed[name] = split.subset(~seen) or None
    return replace(dataset, **changed)


def _note_unvalidated(dataset: Dataset, notify: Notify) -> None:
    if not dataset.validation:
        return
    counts = np.bincount(dataset.validation.targets, minlength=len(dataset.labels))
    if len(missing := np.flatnonzero(counts == 0)):
        others = f" or {len(missing) - 1:,} more" * (len(missing) > 1)
        name = dataset.labels[missing[0]]
        notify(f"Validation has no picture of '{name}'{others}, so its accuracy is unknown.")
