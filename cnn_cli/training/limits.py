"""What cannot be trained, or is too large to train, refused as early as it can be known."""

import numpy as np

from cnn_cli.data.datasets import Dataset, Listing
from cnn_cli.data.loading import resized_bytes
from cnn_cli.data.splitting import USUAL_HELD_OUT
from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import format_shape
from cnn_cli.graph.graph import Graph
from cnn_cli.graph.ops.normalization import BatchNorm
from cnn_cli.parallel.team import Team
from cnn_cli.training.augmentation.warps import parse_augmentation
from cnn_cli.training.recipes import Overrides, choose_batch
from cnn_cli.training.settings import TrainSettings

MAX_PARAMETERS = 250_000_000
MAX_RESIZED_PIXELS = 2048 * 2048
MAX_BATCH_VALUES = 8_000_000_000
"""In all the activations of one batch."""

_WEIGHT_COPIES = 5
"""The first weights, the present ones, the gradient and its two moments."""


def check_settings(settings: TrainSettings) -> None:
    if settings.devices and not settings.gpu:
        raise UsageError("--devices needs --gpu")
    if "" in (settings.data, settings.from_):
        raise UsageError("the name of the data or the model is empty", "Is a shell variable unset?")
    if settings.from_ and settings.arch_name != "auto":
        raise UsageError("--arch does not go with --from, whose model has its own layers")
    if settings.bgr is not None and not settings.from_:
        raise UsageError("--bgr and --rgb go with --from and another program's ONNX file")
    if (size := settings.size) and size[0] * size[1] > MAX_RESIZED_PIXELS:
        raise UsageError(
            f"--size {format_shape(size)} passes the limit of {MAX_RESIZED_PIXELS:,} pixels",
            "Most photos need no more than --size 224.",
        )


def check_early(
    network: Graph,
    found: Dataset | Listing,
    overrides: Overrides,
    held_out: float | None,
    team: Team,
    trains_all_on_cpu: bool,
) -> None:
    """What would fail anyway, found before the pictures are read, which can take minutes."""
    if not network.params:
        raise CnnError("the network has nothing to train", "End --arch with a bare 'dense'.")
    if network.params > MAX_PARAMETERS:
        raise CnnError(
            f"the network has {network.params:,} parameters, and the limit is {MAX_PARAMETERS:,}",
            "'cnn shape --arch' shows which layers hold them.",
        )
    if overrides.augment.lower() != "auto":
        parse_augmentation(overrides.augment, network.input.shape.extent)
    needed = resized_bytes(found, network.input.shape)
    if trains_all_on_cpu:
        share = USUAL_HELD_OUT if held_out is None else held_out
        batch = choose_batch(overrides, int(len(found.train.targets) * (1 - share)))
        _check_activations(network, batch, team.size)
        needed += _step_bytes(network, batch // team.size)
    check_memory(needed)


def _step_bytes(network: Graph, batch: int) -> int:
    """The least memory for a step on the CPU, where only batch norm holds a whole batch."""
    normed = sum(it.input.shape.size for it in network.nodes if isinstance(it.op, BatchNorm))
    largest = max(node.output.shape.size for node in network.nodes)
    return 4 * (_WEIGHT_COPIES * network.params + max(batch * normed, largest))


def check_memory(needed: int) -> None:
    """Ask the system for that many bytes, without touching any."""
    try:
        np.empty(needed, np.uint8)
    except MemoryError:
        raise CnnError(
            f"out of memory: training needs at least {needed / 1e9:,.1f} GB",
            "Use a smaller --batch-size, --size or --arch.",
        ) from None


def _check_activations(network: Graph, batch: int, workers: int) -> None:
    values = batch // workers * network.activations
    if values > MAX_BATCH_VALUES:
        raise CnnError(
            f"a batch of {batch} has {values:,} activations, and the limit is {MAX_BATCH_VALUES:,}",
            "Use a smaller --batch-size or --size.",
        )


def check_batch(network: Graph, batch: int, workers: int) -> None:
    if batch < workers:
        raise UsageError(
            f"a batch of {batch} cannot be divided among {workers} workers",
            "Use fewer workers, or a larger --batch-size if there are the pictures for it.",
        )
    for node in network.nodes:
        if isinstance(node.op, BatchNorm) and batch // workers * node.input.shape.pixels == 1:
            raise UsageError(
                f"{node.name} would have one value a channel to normalise, and would learn nothing",
                f"Use a --batch-size above {2 * workers - 1}.",
            )
    _check_activations(network, batch, workers)
