"""What is too large to train, found as early as it can be known."""

import numpy as np

from cnn_cli.errors import CnnError, UsageError
from cnn_cli.geometry import Pair, format_shape
from cnn_cli.nn.layers import BatchNorm
from cnn_cli.nn.network import Network

MAX_PARAMETERS = 250_000_000
MAX_RESIZED_PIXELS = 2048 * 2048
MAX_BATCH_VALUES = 8_000_000_000
"""Over all of a batch's activations."""

_WEIGHT_COPIES = 5
"""The first weights, the present ones, the gradient and its two moments."""


def check_size(size: Pair) -> None:
    if size[0] * size[1] > MAX_RESIZED_PIXELS:
        raise UsageError(
            f"--size {format_shape(size)} passes the limit of {MAX_RESIZED_PIXELS:,} pixels",
            "Most photos need no more than --size 224.",
        )


def check_parameters(network: Network) -> None:
    if not network.params:
        raise CnnError("the network has nothing to train", "End --arch with a bare 'dense'.")
    if network.params > MAX_PARAMETERS:
        raise CnnError(
            f"the network has {network.params:,} parameters, and the limit is {MAX_PARAMETERS:,}",
            "'cnn shape --arch' shows which layers hold them.",
        )


def step_bytes(network: Network, batch: int) -> int:
    """The least that a step on the CPU needs. Only batch norm holds the whole batch at once."""
    normed = sum(op.x.shape.size for _, layer, op in network.placed if isinstance(layer, BatchNorm))
    largest = max(op.y.shape.size for op in network.ops)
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


def check_activations(network: Network, batch: int, workers: int) -> None:
    values = batch // workers * sum(op.y.shape.size for op in network.ops)
    if values > MAX_BATCH_VALUES:
        raise CnnError(
            f"a batch of {batch} has {values:,} activations, and the limit is {MAX_BATCH_VALUES:,}",
            "Use a smaller --batch-size or --size.",
        )


def check_batch(network: Network, batch: int, workers: int) -> None:
    if batch < workers:
        raise UsageError(
            f"a batch of {batch} cannot be divided among {workers} workers",
            "Use fewer workers, or a larger --batch-size if there are the pictures for it.",
        )
    for name, layer, op in network.placed:
        if isinstance(layer, BatchNorm) and batch // workers * op.x.shape.pixels == 1:
            raise UsageError(
                f"{name} would have one value a channel to normalise, and would learn nothing",
                f"Use a --batch-size above {2 * workers - 1}.",
            )
    check_activations(network, batch, workers)
